"""
The backends with nothing above them: one script, on each. Those that need KVM run in the lab, where
one boot of it serves every test, unless this machine has KVM of its own.
"""

import json
import re
import struct
from dataclasses import dataclass

import pytest

import filters
from harness import MIB
from machines import LIBRARY, Script, Transcript, run_shell, use
from roots import REPOSITORY

DISKS = """
    disk 0 ro first second
    disk 1 durable scratch
"""
# The guest's resident memory, in KiB
ANONYMOUS = "awk '/RssAnon/ { print $2 }' /proc/$VMM/status"

# Linux reports free pages only while over 64 MiB is free, so the guest has much more than that.
MAIN = """
    sh seq 200000 | head -c 1M >whole; head -c 32K whole >first; tail -c +32769 whole >second
    sh truncate -s 4M scratch
    size 160 2 0 0
    {disks}
    start
    ready: hear
    cpus: ask cpus
    nests: ask nests
    sum: ask read 0 2 524288 1
    refused-write: ask write 0 1 4096 1
    beyond: ask read 0 2 1048576 0
    wrote: ask write 1 3 1048576 7
    wrote: ask discard 1 1048576 1048576
    scratch: sh tr -d '\\0' <scratch | wc -c
    link: ask sink 1000003
    link: ask source 1000003

    pause
    pause
    tell ping
    paused: hear 300
    resume
    resumed: hear

    ask fill 0 6 100
    ask churn
    whole: snapshot a
    snapshot-disk a.disk
    commit
    tell ping
    held: hear 300
    resume
    hear
    ask fill 1 1 200
    full: snapshot /dev/full
    resume
    ask fill 2 1 300
    snapshot dropped
    resume
    faults: ask check
    ask write 1 2 4096 9 1044480
    ask discard 1 8192 8192
    changes: snapshot b
    blocks: snapshot-disk b.disk
    merge flat merged a.disk b.disk
    sh cmp -n 4M merged scratch
    commit
    resume
    ask calm
    ask fill 0 1 999
    stop

    merge flat flat a
    before: sh stat -c %y flat
    restore flat b
    count: ask ping
    wrong: ask verify 0 1 100
    wrong: ask verify 1 1 200
    wrong: ask verify 2 1 300
    faults: ask check
    pause
    private: sh grep -A16 'rw-p.*/flat' /proc/$VMM/smaps | awk '/^Anonymous/ {{ sum += $2 }} \
END {{ print sum }}'
    writable: sh for fd in /proc/$VMM/fd/*; do test $fd -ef flat && stat -c %A $fd; done; true
    resume
    ask fill 3 1 400
    pause
    later: snapshot c
    stop
    after: sh stat -c %y flat

    merge packed bc b c
    restore flat bc
    wrong: ask verify 2 1 300
    wrong: ask verify 3 1 400
    faults: ask check
    tell halt
    halted: reap

    gap: restore flat c
    orphan: restore b
    sh head -c -1 b >short
    short: restore flat short
    size 160 1 0 0
    shape: restore flat
    size 160 2 0 0
    sh cp b spoilt; head -c 4K /dev/zero | tr '\\0' '\\377' | {spoil}
    spoilt: restore flat spoilt
"""
# Overwrites the start of the state, whose size is 24 bytes from the end.
SPOIL = ("dd of=spoilt conv=notrunc oflag=seek_bytes status=none seek=$(($(stat -c %s b) - 104"
         " - $(tail -c 24 b | od -An -N8 -tu8)))")

# Traced: a restored monitor, made to do all that it can.
EVERYTHING = f"""
    size 160 2 100000 0
    {DISKS}
    restore flat
    ask check
    ask calm
    pause
    resume
    snapshot d
    commit
    resume
    ask fill 8 32 1
    filled: sh {ANONYMOUS} | tee filled
    ask release
    released: sh for i in $(seq 120); do [ $({ANONYMOUS}) -lt $(($(cat filled) - 12000)) ] \
&& break; sleep 1; done; {ANONYMOUS}
    snapshot e
    resume
    mapped: sh awk '$2 ~ /x/ && $6 ~ /^\\// {{ print $6 }}' /proc/$VMM/maps
    status: sh cat /proc/$VMM/task/*/status 2>/dev/null | grep -E '^(Cap|Seccomp:|NoNewPrivs)'
    root: sh cd /proc/$VMM/root; echo *; for fd in /proc/$VMM/fd/*; do \
test $fd -ef /dev/kvm && echo $fd; done; true
    tell poke 0xfeb00030 99
    hear
    tell poke 0xfeb00038 8
    misbehaved: reap
"""
NATIVE_SHELL = f"""
section trace
grep -E '^[0-9]+ +(execve|seccomp)' trace
section calls
sed -n '/SET_MODE_FILTER.*BPF_STMT/,$p' trace | tail -n +2 | \
  sed -nE 's/^([0-9]+) +(ioctl\\([0-9]+, (\\w+)|(\\w+)\\().*/\\1 \\3\\4/p' | sort -u
section threads
grep -E '^[0-9]+ +ioctl.*KVM_RUN' trace | cut -d' ' -f1 | sort -u
section inventory
SANDBOXD_HOME=$PWD/home {LIBRARY}/../../bin/sandboxctl tcb --backend native --json
"""


@dataclass
class Run:
    seen: Transcript
    sections: dict[str, str]
    traced: Script


def run_scripts(kind: str) -> Run:
    main = Script("main", use(kind) + MAIN.format(disks=DISKS, spoil=SPOIL))
    traced = Script("traced", use(kind) + EVERYTHING)
    shell = main.shell()
    if kind == "native":
        shell += traced.shell(f"{filters.STRACE} -o trace") + NATIVE_SHELL
    sections = run_shell(shell, needs_kvm=kind != "emulated")
    return Run(main.read(sections), sections, traced)


@pytest.fixture(scope="module")
def native() -> Run:
    return run_scripts("native")


@pytest.fixture(scope="module", params=[
    "emulated", pytest.param("native", marks=pytest.mark.plain),
    pytest.param("qemu", marks=[pytest.mark.plain, pytest.mark.slow])])
def seen(request: pytest.FixtureRequest) -> Transcript:
    run: Run = (request.getfixturevalue("native") if request.param == "native"
                else run_scripts(request.param))
    return run.seen


def test_guest_has_its_cpus_and_cannot_nest(seen: Transcript) -> None:
    assert (seen.text("ready"), seen.number("cpus"), seen.number("nests")) == ("ready", 2, 0)
    assert seen.all("link") == ["0", "0"]
    # QEMU warns of more vCPUs than the host has CPUs.
    halted = re.sub(r"qemu\S+ -accel kvm: warning: Number of .*", "", seen.text("halted"))
    assert halted.split() == ["0"]


def test_disks(seen: Transcript) -> None:
    total = 0
    for (word,) in struct.iter_unpack("<Q", "".join(
            f"{number}\n" for number in range(1, 200001)).encode()[:MIB]):
        total = (total * 31 + word) % 2**64
    assert seen.number("sum") == total >> 1
    assert seen.number("refused-write") == seen.number("beyond") == -1
    assert seen.all("wrote") == ["0", "0"] and seen.number("scratch") == 2 * MIB


def test_guest_stands_still_while_paused_and_after_a_snapshot(seen: Transcript) -> None:
    assert seen.error("paused") == seen.error("held") == "silence"
    assert seen.number("resumed") == 1


def test_restore_gives_back_memory_registers_timers_and_requests(seen: Transcript) -> None:
    assert seen.number("count") == 3
    assert seen.all("wrong") == ["0"] * 5 and seen.all("faults") == ["0"] * 3


def test_snapshots_hold_only_what_changed(seen: Transcript) -> None:
    # The guest's kernel changes some pages too, and more on a slow host.
    assert seen.number("whole") > 20 * MIB
    assert 2 * MIB < seen.number("changes") < 8 * MIB
    assert MIB < seen.number("later") < 8 * MIB
    assert seen.number("blocks") // 4096 == 2


def test_restore_shares_the_flat_file_and_cannot_write_it(seen: Transcript) -> None:
    assert seen.text("before") == seen.text("after")
    assert "w" not in seen.text("writable")
    assert 0 < seen.number("private") * 1024 < seen.number("whole") / 2


def test_what_cannot_be_saved_or_restored_is_refused(seen: Transcript) -> None:
    assert "no space left" in seen.error("full")
    assert "2 of 2 does not follow" in seen.error("gap")
    assert "parent is missing" in seen.error("orphan")
    assert "cut short" in seen.error("short")
    assert re.search("with 160 MiB and 2 vCPUs, and .* 1 vCPU$", seen.error("shape"))
    assert re.search("another release|migration stream", seen.error("spoilt"))


@pytest.mark.plain
def test_native_returns_free_memory_and_stops_a_guest_that_misbehaves(native: Run) -> None:
    seen = native.traced.read(native.sections)
    assert seen.number("released") < seen.number("filled") - 12000
    assert seen.text("misbehaved") == "3 setting up a virtqueue that does not exist"


@pytest.mark.plain
def test_native_does_exactly_what_the_inventory_lists(native: Run) -> None:
    seen, sections = native.traced.read(native.sections), native.sections
    monitor = json.loads(sections["inventory"])["components"][0]
    [(command, program)] = filters.loaded_filters(sections["trace"])
    assert command == [monitor["path"]] and filters.differences(monitor, program) == []

    threads = {line.split()[0] for line in sections["trace"].splitlines() if "BPF_STMT" in line}
    threads |= set(sections["threads"].split())
    used = {call for pid, call in map(str.split, sections["calls"].splitlines()) if pid in threads}
    assert used == {rule["name"] for rule in monitor["syscalls"]} - {"ioctl"} | {*monitor["ioctls"]}

    libraries = {library["path"] for library in monitor["libraries"]}
    assert set(seen.text("mapped").split()) == libraries | {monitor["path"]}
    assert {re.split(r"[.-]", path.rpartition("/")[2])[0] for path in libraries} == {
        "ld", "libc", "libseccomp", "liburing"}
    assert monitor["paths"] == monitor["devices"] == [] and seen.text("root") == "*"
    status = dict(line.split(":\t") for line in seen.text("status").splitlines())
    assert len(status) == len(set(seen.text("status").splitlines()))
    assert (status.pop("Seccomp"), status.pop("NoNewPrivs")) == ("2", "1")
    assert {int(value, 16) for value in status.values()} == {0}
    assert monitor["privileges"]["capabilities"] == []


def test_monitor_is_small_enough_to_read() -> None:
    sources = (REPOSITORY / "runtime/vmm").glob("*.[ch]")
    assert 0 < sum(len(path.read_text().splitlines()) for path in sources) <= 5000


@pytest.mark.slow
@pytest.mark.plain
@pytest.mark.parametrize("kind", ["emulated", "native", "qemu"])
def test_memory_above_the_hole_and_a_deep_chain(kind: str) -> None:
    depth = 200
    steps = "".join(f"""
        ask fill {number % 4} 1 {number}
        step: snapshot s{number}
        commit
        resume""" for number in range(depth))
    script = Script("deep", f"""{use(kind)}
        size 3328 1 0 0
        start
        hear
        memory: ask memory
        snapshot root
        commit
        resume
        {steps}
        stop
        restore root {" ".join(f"s{number}" for number in range(depth))}
        wrong: ask verify 0 1 {depth - 4}
        wrong: ask verify 3 1 {depth - 1}
        stop
    """)
    seen = script.read(run_shell(script.shell(), needs_kvm=kind != "emulated"))
    assert seen.number("memory") > 3072 and seen.all("wrong") == ["0", "0"]
    assert max(seen.all("step")[10:]) < 2 * MIB


@pytest.mark.slow
@pytest.mark.plain
@pytest.mark.parametrize("kind", ["native", "qemu"])
def test_disk_ceilings_hold(kind: str) -> None:
    script = Script("limits", f"""{use(kind)}
        sh truncate -s 8M disk
        disk 0 rw disk
        size 64 1 10 {MIB // 2}
        start
        hear
        limited: ask read 0 42 4096 0
        limited: ask write 0 17 131072 1
        stop
    """)
    seen = script.read(run_shell(script.shell(), needs_kvm=True))
    # A busy host can only make these longer.
    assert seen.all("limited") == ["0", "0"] and min(seen.all("limited", "ms")) > 3800
