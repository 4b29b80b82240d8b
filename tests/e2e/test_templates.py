"""Templates: when they are made and used, what their guests share, and what is kept."""

import hashlib
import json
import os
import re
import signal
import stat
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path

import pytest

from archives import BUILD, digest, flip_byte
from harness import MIB, NOBODY, Box, Node, alive, find_cgroups, wait_for
from specs import build, digest_of
from starting import await_maker, origin_of, prime, probe, set_policy, templates

SMALL = ("--memory", "128M")
OTHER = ("--memory", "144M")


@pytest.fixture(scope="module")
def own(busybox_root: Path) -> Iterator[Node]:
    with closing(Node(shares_templates=False)) as made:
        made.ok("image", "import", busybox_root, "busybox")
        yield made


@pytest.fixture
def primed(own: Node) -> Node:
    set_policy(own, spares=0)
    prime(own, *SMALL)
    return own


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return f"sha256:{hashlib.file_digest(file, 'sha256').hexdigest()}"


def last_template(node: Node) -> str:
    return str(node.records("launch")[-1]["host"]["template"])


def maker_cgroup(node: Node) -> str:
    return f"sandboxd-template-{hashlib.sha256(bytes(node.home)).hexdigest()[:12]}"


def guest_memory(box: Box) -> bytes:
    described = box.inspect()
    process = Path(f"/proc/{described['vmm_pid']}")
    [start] = [int(line.split("-")[0], 16) for line in (process / "maps").read_text().splitlines()
               if described["template"].removeprefix("sha256:") in line]
    with (process / "mem").open("rb") as memory:
        memory.seek(start)
        return memory.read(described["guest_memory"])


def test_the_first_launch_boots_cold_and_the_next_does_not(primed: Node) -> None:
    assert "template" not in primed.records("launch")[0]["host"]
    assert probe(primed, *SMALL) == "template"
    first, *_, last = (record["host"] for record in primed.records("launch"))
    assert first["digests"] == last["digests"]
    path = templates(primed)[last["template"]]
    assert file_digest(path) == last["template"]
    assert not any(file.stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO)
                   for file in [path.parent, *path.parent.iterdir()])


def test_timings_add_up(primed: Node) -> None:
    began = time.monotonic()
    result = primed.run("sleep 0.3; echo out", "--timings", *SMALL)
    elapsed = 1000 * (time.monotonic() - began)
    steps = {name: float(ms) for name, ms in re.findall(r"^(\w+) +([\d.]+) ms", result.err, re.M)}
    assert result.ok() == "out\n" and len(steps) == len(result.err.splitlines())
    assert list(steps) == ["request", "admit", "verify", "disks", "template", "record", "shim",
                           "vmm", "guest", "task", "stop", "remove", "finish", "total"]
    total = steps.pop("total")
    assert steps["task"] >= 300 and total <= elapsed
    assert sum(steps.values()) == pytest.approx(total, abs=1)
    assert origin_of(primed.ctl("create", "--timings", "--name", "timed", *SMALL, "busybox")) == (
        Box(primed, "timed").inspect()["origin"])
    primed.ok("rm", "-f", "timed")


def test_two_guests_share_no_secret_and_know_the_time(primed: Node) -> None:
    script = """
        head -c 16 /dev/urandom | od -An -x
        cat /proc/sys/kernel/random/boot_id /proc/sys/kernel/random/uuid
        grep -e stack -e heap -e vdso /proc/self/maps | cut -d- -f1 | xargs
        nc -ll -p 9 -e true & until nc 127.0.0.1 9; do :; done 2>/dev/null
        for i in 1 2 3; do nc 127.0.0.1 9; done
        awk '{print $2, $3}' /proc/net/tcp /proc/net/tcp6 | sort | md5sum
        date +%s"""
    seen = []
    for _ in range(2):
        before = time.time()
        result = primed.run(script, "--timings", *SMALL)
        *secrets, clock = result.ok().splitlines()
        assert origin_of(result) == "template" and len(secrets) == 5
        assert before - 1 <= int(clock) <= time.time()
        seen.append(secrets)
    assert all(first != second for first, second in zip(*seen)), seen


def test_what_a_guest_writes_reaches_no_other(primed: Node) -> None:
    writer = primed.create("writer", *SMALL)
    marker = writer.sh("head -c 24 /dev/urandom | base64 | tee /dev/shm/marker /marker").ok()
    reader = primed.create("reader", *SMALL)
    template = writer.inspect()["template"]
    assert reader.inspect()["template"] == template
    assert marker.encode() in guest_memory(writer)
    assert marker.encode() not in guest_memory(reader)
    assert file_digest(templates(primed)[template]) == template
    primed.ok("rm", "-f", "writer", "reader")


def test_one_template_suits_any_disks(primed: Node, tmp_path: Path) -> None:
    (tmp_path / "given").write_text("given\n")
    volumes = [f"--volume=v{number}:/v{number}" for number in range(4)]
    flags = "cat /sys/block/vd?/ro | xargs"
    full = primed.run(f"cat given; echo kept >/v3/file; {flags}", "--timings", *SMALL,
                      "--workspace", tmp_path, *volumes)
    assert (origin_of(full), full.out) == ("template", "given\n0 1 1 0 0 0 0\n")
    assert primed.run(flags, *SMALL).ok() == "0 1\n"
    assert primed.run(f"cat /v/file; {flags}", *SMALL, "--volume=v3:/v").ok() == "kept\n0 1 0\n"
    assert len({record["host"]["template"] for record in primed.records("launch")[-3:]}) == 1


@pytest.mark.parametrize("damage", [
    flip_byte, pytest.param(lambda path: os.truncate(path, MIB), marks=pytest.mark.slow)])
def test_a_changed_template_never_boots(primed: Node, damage: Callable[[Path], None]) -> None:
    assert probe(primed, *SMALL) == "template"
    old = last_template(primed)
    templates(primed)[old].chmod(0o600)
    damage(templates(primed)[old])
    assert probe(primed, *SMALL) == "cold"
    assert primed.records("launch")[-1]["host"]["damaged_template"] == old
    await_maker(primed)
    assert probe(primed, *SMALL) == "template" and old not in templates(primed)


def test_the_limits_hold_and_spare_a_template_in_use(primed: Node) -> None:
    set_policy(primed, spares=0, templates=1)
    used = primed.create("user", *SMALL).inspect()["template"]
    prime(primed, *OTHER)
    assert list(templates(primed)) == [used]
    primed.ok("rm", "-f", "user")
    prime(primed, *OTHER)
    assert probe(primed, *OTHER) == "template"
    assert list(templates(primed)) == [last_template(primed)] != [used]

    (primed.home / "templates/draft").write_text("left by a daemon that was killed")
    set_policy(primed, spares=0, template_bytes="1M")
    primed.ok("shutdown")
    await_maker(primed)
    assert not list(primed.home.glob("templates/*"))


@pytest.mark.slow
def test_templates_can_be_turned_off(primed: Node) -> None:
    set_policy(primed, templates=0)
    assert probe(primed, *SMALL) == "cold"


@pytest.mark.slow
def test_a_record_cannot_lead_to_the_template_of_another_machine(primed: Node) -> None:
    prime(primed, *OTHER)
    small, other = sorted(
        primed.home.glob("templates/*.json"),
        key=lambda path: int(json.loads(path.read_bytes())["key"]["guest_memory"]))
    small.write_text(other.read_text())
    assert probe(primed, *SMALL) == "cold"
    await_maker(primed)


@pytest.mark.slow
def test_an_images_kernel_has_a_template_of_its_own(primed: Node, tmp_path: Path) -> None:
    kernel = (BUILD / "lib/sandboxd/vmlinux").read_bytes().replace(b"(sandboxd@sandboxd)",
                                                                   b"(somebody@elsewher)")
    (tmp_path / "vmlinux").write_bytes(kernel)
    build(primed, tmp_path, {"base": digest_of(primed, "busybox"),
                             "kernel": {"source": "vmlinux", "sha256": digest(kernel)}}).ok()
    prime(primed, *SMALL, image="app")
    for image in ("app", "busybox"):
        result = primed.run("cat /proc/version", "--timings", *SMALL, image=image)
        assert (origin_of(result), "somebody" in result.out) == ("template", image == "app")


@pytest.mark.slow
def test_two_vcpus(primed: Node) -> None:
    prime(primed, "--cpus", "2")
    result = primed.run("taskset 1 true && taskset 2 nproc --all", "--timings", "--cpus", "2")
    assert (origin_of(result), result.out) == ("template", "2\n")


@pytest.mark.slow
def test_a_daemon_that_dies_takes_the_maker_with_it(primed: Node) -> None:
    daemon = primed.daemon_pid()
    with primed.start("run", "--memory", "160M", "busybox", "true") as task:
        [maker] = wait_for(lambda: [pid for pid, name in primed.processes().items()
                                    if name == "sandbox-host"], "the maker")
        os.kill(daemon, signal.SIGKILL)
        wait_for(lambda: not alive(maker), "the maker to end")
        task.communicate()
    await_maker(primed)
    assert not (primed.home / "templates/draft").exists()
    assert not find_cgroups({maker_cgroup(primed)})


def test_shutdown_gives_up_a_template_and_leaves_nothing(primed: Node) -> None:
    with primed.start("run", "--memory", "176M", "busybox", "true") as task:
        wait_for(lambda: "sandbox-host" in primed.processes().values(), "the maker")
        wait_for(lambda: os.geteuid() != 0 or bool(find_cgroups({maker_cgroup(primed)})),
                 "a cgroup")
        primed.ok("shutdown")
        assert "sandbox-host" not in primed.processes().values()
        assert not find_cgroups({maker_cgroup(primed)})
        assert not (primed.home / "templates/draft").exists()
        task.communicate()


@pytest.mark.slow
@pytest.mark.root
def test_without_root(build_copy: Path, make_node: Callable[..., Node]) -> None:
    node = make_node(build_copy, NOBODY)
    prime(node, *SMALL)
    assert probe(node, *SMALL) == "template"


@pytest.mark.parametrize("section, words", [
    ({"templates": -1}, ["templates", "0 to 1024"]), ({"spares": 65}, ["spares", "0 to 64"]),
    ({"spare_idle": "soon"}, ["spare_idle"]), ({"spare": 1}, ["spare"])])
def test_a_bad_policy_is_refused(own: Node, section: dict[str, object], words: list[str]) -> None:
    set_policy(own, None, **section)
    own.run("true").refused("node-policy.json", *words)
