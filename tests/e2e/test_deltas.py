"""Snapshots hold what changed, in memory and on the scratch disk: a real guest, on each backend."""

import os
import re
import struct

import pytest

from harness import MIB
from machines import TOOLS, Script, Transcript, run_shell, use

# Past the 2 GiB that one NBD request asks about, and not a whole word of a bitmap.
LARGE = 2048 * MIB + 3 * 4096
KERNEL = tuple(map(int, re.findall(r"\d+", os.uname().release)[:2]))
LAB = [pytest.mark.plain, pytest.mark.slow]
SMALL = 4 * MIB + 4096


def save(name: str, *chain: str, size: int = SMALL) -> str:
    """A snapshot, and a comparison of its chain of disks with the real one."""
    disks = " ".join(f"{link}.disk" for link in [*chain, name])
    return f"""
        {name}: snapshot {name}
        {name}-disk: snapshot-disk {name}.disk
        {name}-ids: sh for f in {name} {name}.disk; do tail -c 72 $f | od -An -N32 -vtx1; done
        merge flat merged {disks}
        same: sh cmp -i {size - SMALL} -n {SMALL} merged scratch && echo same
    """


MAIN = f"""
    sh truncate -s {SMALL} scratch
    disk 1 rw scratch
    size 96 1 0 0
    start
    hear
    early: snapshot-disk nothing
    done: ask scribble 1 200 1
    ask fill 0 24 100
    {save("root")}
    commit
    resume
    done: ask scribble 1 30 2
    ask fill 1 1 200
    {save("dropped", "root")}
    resume
    done: ask scribble 1 30 3
    snapshot failed
    full: snapshot-disk /dev/full
    resume
    done: ask scribble 1 30 4
    ask fill 2 1 300
    {save("carried", "root")}
    commit
    resume
    {save("idle", "root", "carried")}
    commit
    stop

    restoring 1 1
    restore root carried idle
    tell ping
    still: hear 200
    resume
    hear
    done: ask scribble 1 30 5
    ask fill 3 1 400
    {save("restored", "root", "carried", "idle")}
    commit
    resume
    done: ask discard 1 0 {4 * MIB}
    {save("emptied", "root", "carried", "idle", "restored")}
    commit
    resume
    done: ask scribble 1 30 6
    snapshot diskless
    commit
    resume
    done: ask scribble 1 30 7
    {save("after-diskless")}
    stop

    restoring 0 0
    restore root carried idle restored
    wrong: ask verify 0 1 100
    wrong: ask verify 1 1 200
    wrong: ask verify 2 1 300
    wrong: ask verify 3 1 400
    wrong: ask verify 4 20 100
    mapped: sh awk '/^[0-9a-f]+-/ {{ ours = $2 == "rw-p" && $6 ~ /root$/ }} \
ours && /^Size/ {{ sum += $2 }} END {{ print sum * 1024 }}' /proc/$VMM/smaps
    held: sh for fd in /proc/$VMM/fd/*; do test $fd -ef root && echo $fd; done; true
    watched: sh grep -c 'VmFlags.* uw' /proc/$VMM/smaps; true
    {save("unknown")}
    stop
"""


@pytest.fixture(scope="module", params=[
    "emulated", "hashed", pytest.param("native", marks=LAB), pytest.param("qemu", marks=LAB)])
def kind(request: pytest.FixtureRequest) -> str:
    return str(request.param)


@pytest.fixture(scope="module")
def seen(kind: str) -> Transcript:
    emulated = kind in ("emulated", "hashed")
    script = Script("main", use("emulated" if emulated else kind) + MAIN)
    shell = script.shell()
    if kind == "hashed":
        # A copy finds no qemu-preload.so beside it, which is like a kernel before Linux 6.7.
        driver = str(TOOLS / "machine-driver")
        shell = f"mkdir bin; cp {driver} bin\n" + shell.replace(driver, "bin/machine-driver")
    return script.read(run_shell(shell, needs_kvm=not emulated))


def ids(seen: Transcript, name: str) -> tuple[bytes, ...]:
    """The memory's id and parent, and then the disk's."""
    return struct.unpack("16s" * 4, bytes.fromhex(seen.text(f"{name}-ids")))


def test_each_chain_of_disks_equals_the_real_one(seen: Transcript) -> None:
    assert set(seen.all("done")) == {"0"} and seen.all("same") == ["same\n"] * 8
    assert "just after a snapshot" in seen.error("early")
    assert "no space left" in seen.error("full")


def test_a_disk_has_the_memorys_parent_unless_its_changes_are_not_known(seen: Transcript) -> None:
    for name in "dropped", "carried", "idle", "restored", "emptied":
        assert ids(seen, name)[:2] == ids(seen, name)[2:] and any(ids(seen, name)[3]), name
    for name in "after-diskless", "unknown":
        own, parent, disk, disk_parent = ids(seen, name)
        assert own == disk and any(parent) and not any(disk_parent), name


def test_a_disks_file_holds_only_what_changed(seen: Transcript) -> None:
    # Each scribble touches at most five blocks.
    assert 0 < seen.number("dropped-disk") < seen.number("carried-disk") <= 90 * 5 * 4096
    assert 4096 < seen.number("restored-disk") <= 30 * 5 * 4096
    assert seen.number("idle-disk") < 4096 and seen.number("emptied-disk") < 4096


def test_memory_holds_what_changed_and_no_more(seen: Transcript) -> None:
    assert seen.all("wrong") == ["0"] * 5 and seen.number("root") > 24 * MIB
    assert 2 * MIB < seen.number("carried") < 8 * MIB and MIB < seen.number("restored") < 8 * MIB
    assert seen.number("idle") < MIB


def test_a_restore_maps_long_runs_and_can_stay_still(seen: Transcript, kind: str) -> None:
    assert (seen.number("mapped") > 20 * MIB) == (kind != "hashed")
    assert seen.text("held") == "" and seen.error("still") == "silence"


def test_the_kernel_watches_qemus_memory_where_it_can(seen: Transcript, kind: str) -> None:
    if kind == "emulated" and KERNEL < (6, 7):
        pytest.skip("this kernel is older than Linux 6.7")
    assert (seen.number("watched") > 0) == (kind in ("emulated", "qemu"))


def test_a_large_disk() -> None:
    script = Script("large", f"""{use("emulated")}
        sh truncate -s {LARGE} scratch
        disk 1 rw scratch
        start
        hear
        snapshot root
        snapshot-disk root.disk
        commit
        resume
        done: ask discard 1 0 {LARGE}
        done: ask write 1 1 4096 7 {LARGE - 4096}
        {save("changed", "root", size=LARGE)}
        stop
    """)
    seen = script.read(run_shell(script.shell(), needs_kvm=False))
    assert seen.all("done") == ["0", "0"] and seen.text("same") == "same"
    assert 4096 < seen.number("changed-disk") < 2 * 4096
