"""How near each ceiling holds to what was declared, under hostile load from inside a guest."""

import os
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

from harness import MIB, Box, finish, read_line, wait_for
from hostile import FORK_BOMB, MEMORY_HOG, Subject, Traffic, arena, sandbox
from measure import Bench, seconds
from netlab import SERVER4, LabNode

WARM_UP, WINDOW = 2, 6  # seconds


def report(bench: Bench, what: str, got: float, ceiling: float, unit: str,
           reached: bool = True) -> None:
    """Without `reached`, only going over counts: a guest is not promised all of the ceiling."""
    ratio = got / ceiling
    bench.report(what, f"{ratio:.3f}x: {got:.5g} of {ceiling:g} {unit}",
                 "within 5%" if reached else "at most 5% over",
                 (0.95 if reached else 0) <= ratio <= 1.05)


def rates(*counters: Callable[[], float]) -> list[float]:
    time.sleep(WARM_UP)
    start, before = time.perf_counter(), [counter() for counter in counters]
    time.sleep(WINDOW)
    elapsed = time.perf_counter() - start
    return [(counter() - first) / elapsed for counter, first in zip(counters, before)]


def peak_memory(subject: Subject) -> float:
    peak, deadline = 0, time.monotonic() + WINDOW
    while time.monotonic() < deadline:
        peak = max(peak, subject.memory())
        time.sleep(0.02)
    return peak / MIB


def four_at_once(box: Box, command: str) -> float:
    """The seconds that they take by the host's clock, less the start of the exec."""
    process = box.start(f"echo; for i in 1 2 3 4; do {command} 2>/dev/null & done; wait; echo")
    read_line(process)
    elapsed = seconds(lambda: read_line(process))
    finish(process).ok()
    return elapsed


def cpu_and_memory(bench: Bench, node: LabNode, traffic: Traffic) -> None:
    with sandbox(node, "--cpus", "0.5", "--memory", "128M") as subject:
        subject.box.start(FORK_BOMB)
        report(bench, "cpus, fork bomb", rates(subject.cpu_seconds)[0], 0.5, "CPUs")
        report(bench, "memory, fork bomb", peak_memory(subject), 128, "MiB", reached=False)
        print(f"  removing it took {seconds(subject.remove):.3f} s")

    with sandbox(node, "--memory", "192M") as subject:
        subject.box.start(MEMORY_HOG)
        report(bench, "memory, memory hog", peak_memory(subject), 192, "MiB")

    with sandbox(node, "--cpus", "0.5", *traffic.grant) as subject:
        subject.box.start(traffic.flood(upload=True))
        time.sleep(WARM_UP)
        total, shim = rates(subject.cpu_seconds, lambda: subject.cpu_seconds([subject.shim]))
        report(bench, "cpus, network flood", total, 0.5, f"CPUs, {shim:.3f} in the shim")
        took = seconds(lambda: node.ok("revoke", subject.box.name, *traffic.grant))
        print(f"  revoking its grant took {took:.3f} s")


def disks(bench: Bench, node: LabNode) -> None:
    with sandbox(node, "--disk", "256M", "--disk-iops", "300",
                 "--disk-bandwidth", "40M/s") as subject:
        box = subject.box
        took = four_at_once(box, "dd if=/dev/zero of=/$i bs=1M count=55 oflag=direct")
        report(bench, "disk_bandwidth", 220 / took, 40, "MiB/s")
        took = four_at_once(box, "dd if=/$i of=/dev/null bs=4k count=450 iflag=direct")
        report(bench, "disk_iops", 1800 / took, 300, "a second")
        box.sh("cat /dev/zero >/rest; sync")
        report(bench, "disk", subject.scratch.stat().st_blocks * 512 / MIB, 256, "MiB",
               reached=False)


def mounts(bench: Bench, node: LabNode) -> None:
    with TemporaryDirectory() as name, sandbox(
            node, "--mount", f"{name}:/m:rw", "--mount-bytes", "100M", "--mount-files", "504",
            "--disk-bandwidth", "20M/s", "--record-rate", "100") as subject:
        folder = Path(name)
        took = four_at_once(subject.box, "dd if=/dev/zero of=/m/$i bs=1M")
        written = sum(path.stat().st_blocks for path in folder.iterdir()) * 512 / MIB
        report(bench, "mount_bytes", written, 100, "MiB")
        report(bench, "disk_bandwidth, mount", written / took, 20, "MiB/s")
        took = four_at_once(subject.box, "(n=0; while : >/m/$i.$n; do n=$((n + 1)); done)")
        report(bench, "mount_files", len(os.listdir(folder)), 504, "files")
        recorded = len(node.records("mount.write", subject.box.name)) - 4
        report(bench, "record_rate", recorded / took, 100, "a second")


def network(bench: Bench, node: LabNode, traffic: Traffic) -> None:
    with sandbox(node, "--net-bandwidth", "10M/s", "--connections", "100",
                 *traffic.grant) as subject:
        opened = int(subject.box.sh(f"netprobe many tcp {SERVER4} {traffic.echo} 1000").ok())
        report(bench, "connections", opened, 100, "flows")
        for what, upload in (("out", True), ("in", False)):
            subject.box.start(traffic.flood(upload))
            [rate] = rates(lambda: traffic.moved / MIB)
            report(bench, f"net_bandwidth, {what}", rate, 10, "MiB/s")
            node.ok("revoke", subject.box.name, *traffic.grant)
            node.ok("grant", subject.box.name, *traffic.grant)


def output_and_time(bench: Bench, node: LabNode) -> None:
    task = node.start("run", "--name", "loud", "--timeout", "8s", "--output-kept", "4M",
                      "busybox", "yes", stdout=subprocess.DEVNULL)
    log = wait_for(lambda: next(node.home.glob("sandboxes/*/output.log"), None), "the log")
    peak = 0
    with open(log, "rb") as held:
        while task.poll() is None:
            peak = max(peak, os.fstat(held.fileno()).st_blocks * 512)
            time.sleep(0.002)
    report(bench, "output_kept", peak / MIB, 4, "MiB")
    [ended] = node.records("exit", "loud")
    report(bench, "timeout", ended["host"]["duration_ms"] / 1000, 8, "s")


def run(bench: Bench) -> None:
    if os.geteuid() != 0:
        print("ceilings: skipped, since it needs root")
        return
    with arena() as (node, traffic):
        cpu_and_memory(bench, node, traffic)
        disks(bench, node)
        mounts(bench, node)
        network(bench, node, traffic)
        output_and_time(bench, node)
