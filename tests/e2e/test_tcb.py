"""`sandboxctl tcb` against what a traced node really loads and runs. See also test_backends.py."""

import hashlib
import json
import os
import re
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import pytest

import filters
from archives import Json
from harness import Node, finish, process_status, wait_for

CAPABILITIES = {"CAP_CHOWN": 0, "CAP_DAC_OVERRIDE": 1, "CAP_FOWNER": 3, "CAP_FSETID": 4}


@dataclass
class Traced:
    installed: Json
    running: Json
    observed: dict[int, Json]
    trace: str


def observe(pid: int) -> Json:
    maps = [line.split() for line in Path(f"/proc/{pid}/maps").read_text().splitlines()]
    return {"status": process_status(pid),
            "mapped": {os.path.realpath(fields[5]) for fields in maps
                       if "x" in fields[1] and fields[5:] and fields[5].startswith("/")},
            "mounts": {line.split()[4] for line in
                       Path(f"/proc/{pid}/mountinfo").read_text().splitlines()} - {"/"},
            "devices": [f"/dev/{path.name}" for path in Path(f"/proc/{pid}/root").glob("dev/*")]}


@pytest.fixture(scope="module")
def traced(busybox_root: Path, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Traced]:
    """One sandbox that has every kind of helper."""
    folder = tmp_path_factory.mktemp("tcb")
    for name in ("ro", "rw"):
        (folder / name).mkdir()
    with closing(Node()) as node:
        node.ok("image", "import", busybox_root, "busybox")
        strace = [*filters.STRACE.split(), "-e", "trace=execve,clone3,seccomp", "-o"]
        traces = [folder / "daemon.trace", folder / "cp.trace"]
        tracer = node.spawn(*strace, traces[0], "-p", str(pid := node.daemon_pid()))
        wait_for(lambda: process_status(pid)["TracerPid"] != "0", "strace")
        node.ok("image", "import", folder / "ro", "empty")
        node.ok("create", "--name", "dev", "--mount", f"{folder}/ro:/ro", "--mount",
                f"{folder}/rw:/rw:rw", "--allow", "api.test", "--secret", "KEY@api.test", "busybox",
                env={"KEY": "0123456789abcdef"})
        finish(node.spawn(*strace, traces[1], node.build / "bin/sandboxctl", "cp",
                          "dev:/etc/passwd", folder / "copy")).ok()
        assert node.api("POST", "/v1/sandboxes/dev/exec", {"args": ["true"]})[0] == 200
        running = node.json("tcb", "--json", "dev")
        observed = {part["pid"]: observe(part["pid"])
                    for part in running["components"] if "pid" in part}
        tracer.terminate()
        finish(tracer)
        yield Traced(node.json("tcb", "--json"), running, observed,
                     "".join(trace.read_text() for trace in traces))


def named(inventory: Json) -> dict[str, Json]:
    return {part["name"]: part for part in inventory["components"]}


@pytest.mark.root
@pytest.mark.plain
def test_each_loaded_filter_is_the_listed_one(traced: Traced) -> None:
    listed, checked = named(traced.running), set()
    for command, program in filters.loaded_filters(traced.trace):
        name = re.sub("^qemu.*", "qemu", Path(command[0]).name)
        name += f" ({command[1]})" if name == "sandbox-broker" else ""
        assert filters.differences(listed[name], program) == [], name
        checked.add(name)

        # The comparison notices a call that is left out, and one that is made up.
        rules = listed[name]["syscalls"]
        for spoilt in (rules[1:], [*rules, {"name": "mount", "allowed": True}]):
            assert len(filters.differences({"syscalls": spoilt}, program)) == 1
    assert checked == set(listed) - {"sandbox-shim"} and len(checked) == 7


@pytest.mark.root
@pytest.mark.plain
def test_files_and_privileges_are_the_listed_ones(traced: Traced) -> None:
    assert len(traced.observed) == 5
    for name, part in named(traced.running).items():
        files = [part, *part["libraries"]]
        sources = {path["target"]: path.get("source") for path in part.get("paths", [])}
        for file in files:
            content = Path(sources.get(file["path"]) or file["path"]).read_bytes()
            assert (len(content), hashlib.sha256(content).hexdigest()) == (
                file["size"], file["sha256"])
        installed = named(traced.installed)[name]
        assert {file["sha256"] for file in files} == {
            file["sha256"] for file in [installed, *installed["libraries"]]}, name
        assert installed.get("syscalls") == part.get("syscalls")
        if "pid" not in part:
            continue

        seen, privileges = traced.observed[part["pid"]], part["privileges"]
        assert seen["mapped"] == {os.path.realpath(file["path"]) for file in files}
        assert (seen["status"]["Uid"].split()[0] != "0") == (privileges["user"] == "own")
        assert (seen["status"]["NoNewPrivs"] == "1") == privileges["jailed"]
        if privileges["jailed"]:
            assert int(seen["status"]["CapEff"], 16) == sum(
                1 << CAPABILITIES[capability] for capability in privileges["capabilities"])
            assert seen["mounts"] == {path["target"] for path in part["paths"]}
            assert seen["devices"] == part["devices"]


def test_text_and_cyclonedx_say_what_the_json_does(shared_node: Node) -> None:
    inventory = shared_node.json("tcb", "--backend", "native", "--json")
    text = shared_node.ok("tcb", "--backend", "native")
    bill = shared_node.json("tcb", "--backend", "native", "--cyclonedx")
    by_reference = {part["bom-ref"]: part for part in bill["components"]}
    needs = {entry["ref"]: entry["dependsOn"] for entry in bill["dependencies"]}
    assert (bill["bomFormat"], len(by_reference)) == ("CycloneDX", len(bill["components"]))
    assert "qemu" not in named(inventory) and "KVM_RUN" in text

    for name, part in named(inventory).items():
        [entry] = [entry for entry in bill["components"] if entry["name"] == name]
        assert f"{name}: " in text and part["sha256"][:12] in text
        assert entry["hashes"] == [{"alg": "SHA-256", "content": part["sha256"]}]
        assert [by_reference[reference]["hashes"][0]["content"]
                for reference in needs[entry["bom-ref"]]] == [
                    library["sha256"] for library in part["libraries"]]
        assert [json.loads(item["value"]) for item in entry["properties"]
                if item["name"] == "sandboxd:syscall"] == part.get("syscalls", [])
    assert by_reference["kernel"]["version"] == os.uname().release


def test_refusals(shared_node: Node) -> None:
    shared_node.ctl("tcb", "--backend", "xen").refused("native or qemu")
    shared_node.ctl("tcb", "--json", "--cyclonedx").refused("one of")
    shared_node.ctl("tcb", "--backend", "qemu", "dev").refused("not both")
    shared_node.ctl("tcb", "nothing").refused("nothing")
    shared_node.ctl("setup", "--backend", "xen").refused("auto, native or qemu")
