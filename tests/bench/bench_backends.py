"""The native backend beside QEMU with KVM, in one run: in the lab, unless this machine has KVM."""

import statistics

from harness import MIB
from machines import LIBRARY, Script, on_hardware, run_shell, use
from measure import Bench

KINDS = ("native", "qemu")
MEMORY = 128  # MiB
# Hardware is some hundred times faster than the lab.
DISK, LINK = (512 * MIB, 512 * MIB) if on_hardware() else (16 * MIB, 8 * MIB)
OWN_MEMORY = (f"awk '/^Size/ {{ own = $2 != {MEMORY * 1024} }} /^%s:/ && own {{ sum += $2 }} "
              "END { print sum }' /proc/$VMM/smaps")


def template(kind: str) -> str:
    return f"""
        {use(kind)}
        start
        hear
        ask write 1 1 {MIB} 1
        snapshot booted
        stop
        merge flat {kind} booted
    """


def one_round(kind: str) -> str:
    """A boot is until sandboxd's init greets, and a restore until the guest answers."""
    return f"""
        {use(kind, LIBRARY / "init.cpio")}
        {kind}-start: start
        {kind}-greeting: greeting
        stop
        {use(kind)}
        {kind}-restore: restore {kind}
        {kind}-answer: ask ping
        ask read 0 2 {MIB} 0
        ask write 1 2 {MIB} 1
        ask sink {MIB}
        ask source {MIB}
        {kind}-read: ask read 0 {DISK // MIB} {MIB} 0
        {kind}-write: ask write 1 {DISK // MIB} {MIB} 1
        {kind}-small: ask read 0 {DISK // MIB * 8} 4096 0
        {kind}-sink: ask sink {LINK}
        {kind}-source: ask source {LINK}
        {kind}-resident: sh {OWN_MEMORY % "Rss"}
        {kind}-private: sh {OWN_MEMORY % "Anonymous"}
        stop
    """


def run(bench: Bench) -> None:
    script = Script("bench", f"""
        sh head -c {DISK} /dev/zero | tee image >scratch
        size {MEMORY} 1 0 0
        disk 0 ro image
        disk 1 rw scratch
        {"".join(map(template, KINDS))}
        {"".join(map(one_round, KINDS)) * bench.rounds}
    """)
    seen = script.read(run_shell(script.shell(), needs_kvm=True, seconds=300 * bench.rounds))
    where = "" if on_hardware() else "lab: "

    def times(*labels: str) -> list[float]:
        return [statistics.median(map(sum, zip(*(seen.all(f"{kind}-{label}", "ms")
                                                 for label in labels)))) for kind in KINDS]

    for what, labels in (("cold boot", ("start", "greeting")), ("restore", ("restore", "answer"))):
        ours, peer = times(*labels)
        bench.report(where + what, f"{ours / peer:.2f}x: {ours:.0f} ms, QEMU {peer:.0f} ms",
                     "at most 0.5x", ours <= peer / 2)
    for what, label, size in (("disk read", "read", DISK), ("disk write", "write", DISK),
                              ("disk read, 4 KiB", "small", DISK // 32),
                              ("link to guest", "sink", LINK), ("link from guest", "source", LINK)):
        assert {*seen.all(f"native-{label}"), *seen.all(f"qemu-{label}")} == {"0"}
        ours, peer = (size / ms / 1000 for ms in times(label))
        bench.report(where + what, f"{ours / peer:.2f}x: {ours:.1f} MB/s, QEMU {peer:.1f} MB/s",
                     "at least 1x", ours >= peer)
    for label in ("resident", "private"):
        ours, peer = (max(map(int, seen.all(f"{kind}-{label}"))) / 1024 for kind in KINDS)
        bench.report(f"{where}own memory, {label}", f"{ours:.2f} MiB, QEMU {peer:.1f} MiB",
                     "at most 2 MiB", ours <= 2)
