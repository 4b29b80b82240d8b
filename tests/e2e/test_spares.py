"""Spare VMs: each serves one sandbox, under its ceilings, and gives way or goes when it should."""

import os
import signal
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path

import pytest

from archives import file, oci_layout, tarball
from bundles import OURS, Container
from harness import MIB, NOBODY, Node, alive, find_cgroups, finish, wait_for
from starting import await_spares, ledger, origin_of, prime, probe, set_policy

SMALL = ("--memory", "128M")
# All that a workload could tell a rehearsal by.
SURVEY = """
    cat /proc/partitions /proc/sys/kernel/domainname /sys/block/vd?/ro
    cut -d' ' -f4- /proc/self/mountinfo; ps -o pid,args; ip -o address; ls -A / /dev /dev/pts /etc
    cat /proc/sys/vm/dirty_*; dmesg | grep -c -e EXT4 -e erofs; true"""

needs_qemu = pytest.mark.skipif(os.environ.get("SANDBOXD_BACKEND") == "native",
                                reason="a native spare cannot be given disks")


@pytest.fixture
def ready(shared_node: Node) -> Node:
    """It has one spare for SMALL, and no other."""
    set_policy(shared_node, spares=1)
    if ledger(shared_node)["lent"] != 128 * MIB:
        prime(shared_node, *SMALL)
        probe(shared_node, *SMALL)
    await_spares(shared_node)
    return shared_node


@pytest.fixture
def container(shared_node: Node, busybox_root: Path, tmp_path: Path) -> Iterator[Container]:
    with closing(Container(shared_node, OURS, tmp_path, busybox_root)) as made:
        made.config["linux"]["resources"] = {"memory": {"limit": 160 * MIB}}
        set_policy(shared_node, spares=0)
        prime(shared_node, "--memory", "160M")
        set_policy(shared_node, spares=1)
        yield made


def spare_of(node: Node) -> tuple[str, list[int]]:
    """Its id and its processes, on a node with no sandbox."""
    pids = [pid for pid, name in node.processes().items() if name != "sandboxd"]
    [id] = [note.name for note in node.home.glob("spares/*") if note.is_file()]
    assert len(pids) >= 1
    return id, pids


def await_gone(id: str, pids: list[int]) -> None:
    wait_for(lambda: not any(map(alive, pids)) and not find_cgroups({f"sandboxd-{id}"}),
             "the spare to go")


@needs_qemu
def test_a_spare_serves_one_sandbox_once(ready: Node) -> None:
    id, pids = spare_of(ready)
    assert (ledger(ready)["lent"], ledger(ready)["reserved"]["memory"]) == (128 * MIB, 0)
    assert not ready.names()
    box = ready.create("first", *SMALL)
    described = box.inspect()
    assert (described["origin"], described["id"]) == ("spare", id)
    assert described["shim_pid"] in pids
    assert ready.records("launch")[-1]["host"]["template"] == described["template"]
    secrets = "cat /proc/sys/kernel/random/boot_id; head -c 16 /dev/urandom | od -An -x"
    first = box.sh(f"{secrets}; touch /mine").ok()
    ready.ok("rm", "-f", "first")
    await_gone(id, pids)

    await_spares(ready)
    second = ready.run(f"{secrets}; ! test -e /mine", "--timings", *SMALL)
    assert origin_of(second) == "spare"
    assert not set(first.splitlines()) & set(second.out.splitlines())


@needs_qemu
def test_a_rehearsal_leaves_no_trace(ready: Node) -> None:
    set_policy(ready, spares=0)
    spare, plain = (ready.run(SURVEY, "--timings", *SMALL) for _ in range(2))
    assert (origin_of(spare), origin_of(plain)) == ("spare", "template")
    assert spare.out == plain.out


@needs_qemu
def test_a_spare_takes_any_disks_and_their_ceilings(ready: Node, busybox_root: Path,
                                                    tmp_path: Path) -> None:
    shell = tarball([file("sh", (busybox_root / "bin/busybox").read_bytes(), mode=0o755)])
    ready.ok("image", "import", oci_layout(tmp_path, [shell, tarball([file("top", b"top\n")])]),
             "layered")
    (project := tmp_path / "project").mkdir()
    (project / "given").write_text("given\n")
    script = """cat /top given /sys/block/vd?/ro | xargs; echo kept >/v3/file; date +%s
                dd if=/dev/zero of=/v0/file bs=64k count=96 oflag=direct 2>/dev/null; date +%s"""
    result = ready.ctl("run", "--timings", *SMALL, "--workspace", project, "--disk-bandwidth=2M",
                       *(f"--volume=v{number}:/v{number}" for number in range(4)),
                       "layered", "/sh", "-c", script)
    seen, before, after = result.ok().splitlines()
    assert (origin_of(result), seen) == ("spare", "top given 0 1 1 0 0 0 0")
    assert int(after) - int(before) >= 2
    assert ready.run("cat /v/file", *SMALL, "--volume=v3:/v").ok() == "kept\n"


@needs_qemu
def test_a_spare_gives_way_to_a_launch(ready: Node) -> None:
    id, pids = spare_of(ready)
    set_policy(ready, {"memory": "200M"}, spares=1)
    box = ready.create("large", "--memory", "160M", "--wait", "0s")
    assert not any(map(alive, pids)) and not find_cgroups({f"sandboxd-{id}"})
    assert (ledger(ready)["lent"], ledger(ready)["reserved"]["memory"]) == (0, 160 * MIB)
    ready.ok("rm", "-f", box.name)


@needs_qemu
def test_a_spare_that_is_not_used_goes(ready: Node) -> None:
    set_policy(ready, spares=1, spare_idle="1s")
    assert probe(ready, *SMALL) == "spare"
    await_spares(ready)
    wait_for(lambda: list(ready.processes().values()) == ["sandboxd"], "the spare to go")
    wait_for(lambda: not ledger(ready)["lent"], "its memory")
    assert {path.name for path in ready.home.glob("spares/*")} <= {"props"}


@needs_qemu
@pytest.mark.parametrize("victims", [
    "daemon", *(pytest.param(who, marks=pytest.mark.slow) for who in ("spare", "both"))])
def test_nothing_is_left_after_a_kill(ready: Node, victims: str) -> None:
    id, pids = spare_of(ready)
    daemon = [ready.daemon_pid()]
    doomed = {"daemon": daemon, "spare": pids[:1], "both": daemon + pids[:1]}[victims]
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for pid in doomed:
            os.kill(pid, number)
    wait_for(lambda: not any(map(alive, doomed + pids)), "all to end")
    if victims == "both":
        ready.names()
    await_gone(id, pids)
    assert probe(ready, *SMALL) == "template"


@needs_qemu
def test_shutdown_returns_when_the_spares_are_gone(ready: Node) -> None:
    id, pids = spare_of(ready)
    ready.ok("shutdown")
    assert not any(map(alive, pids)) and not find_cgroups({f"sandboxd-{id}"})


@needs_qemu
@pytest.mark.slow
def test_a_spare_that_no_longer_suits_is_not_used(ready: Node) -> None:
    for record in ready.home.glob("templates/*.json"):
        record.unlink()
    assert probe(ready, *SMALL) == "cold"


@needs_qemu
def test_a_refused_launch_ends_its_spare(ready: Node) -> None:
    id, pids = spare_of(ready)
    ready.ctl("run", *SMALL, "--workspace", "/usr/share", "busybox", "true").refused("system")
    await_gone(id, pids)


@needs_qemu
@pytest.mark.slow
@pytest.mark.root
def test_without_root(build_copy: Path, make_node: Callable[..., Node]) -> None:
    node = make_node(build_copy, NOBODY)
    set_policy(node, spares=1)
    prime(node, *SMALL)
    assert probe(node, *SMALL) == "template"
    await_spares(node)
    assert probe(node, *SMALL) == "spare"


@pytest.mark.root
@pytest.mark.parametrize("root", ["live", pytest.param("verified", marks=[pytest.mark.slow,
                                                                          needs_qemu])])
def test_under_an_engine_too_it_leaves_no_trace(container: Container, root: str) -> None:
    container.config["annotations"] = {"dev.sandboxd.root": root}
    container.shell(SURVEY)
    plain = finish(container.launch("run", "--timings"))
    await_spares(container.node)
    spare = finish(container.launch("run", "--timings"))
    assert (origin_of(spare), origin_of(plain)) == ("spare", "template")
    assert spare.out == plain.out


@pytest.mark.root
def test_a_spare_joins_the_containers_cgroup_and_the_engines_mounts(container: Container) -> None:
    node = container.node
    container.run().ok()
    await_spares(node)
    id, _ = spare_of(node)
    container.shell("sleep 600", oomScoreAdj=500)
    container.config["root"]["path"] = "mounted"
    (container.bundle / "mounted").mkdir()
    container.launch("state").communicate()
    creator = node.spawn("unshare", "--mount", "sh", "-ec", 'mount --bind rootfs mounted; "$@"',
                         "-", container.program, "--root", container.states, "run", "--detach",
                         container.id, cwd=container.bundle)
    assert creator.wait() == 0
    try:
        described = node.json("inspect", container.id)
        vmm = Path(f"/proc/{described['vmm_pid']}")
        assert described["origin"] == "spare" and container.sh("ls /bin/sh").ok()
        assert (vmm / "oom_score_adj").read_text() == "500\n"
        for thread in vmm.glob("task/*"):
            assert container.id in (thread / "cgroup").read_text()
            assert id not in (thread / "cgroup").read_text()
        assert not find_cgroups({f"sandboxd-{id}"})

        # What the VMM brought with it is taken off the cgroup's limit, and shown as in use.
        [(limit, charged)] = [
            [int((folder / name).read_text()) for name in names]
            for folder in find_cgroups({container.id})
            for names in (("memory.max", "memory.current"),
                          ("memory.limit_in_bytes", "memory.usage_in_bytes"))
            if (folder / names[0]).exists()]
        held = int((vmm / "status").read_text().partition("RssAnon:")[2].split()[0]) * 1024
        assert held - charged <= 160 * MIB - limit < held + 4 * MIB
        assert node.json("stats", "--json", container.id)[0]["memory"] >= held
    finally:
        container.call("delete", flags=["--force"]).ok()
