"""The audit log: durable records from many writers, a neighbour's wait, and verification."""

import os
import statistics
from contextlib import closing
from pathlib import Path

from harness import MIB, Node, finish, process_status, wait_for
from measure import Bench, seconds
from writers import flood

RECORDS = 1_000_000
WRITERS, WINDOW = 100, 16
PEER_RECORDS = 2000


def write_and_fsync(path: Path, line: bytes) -> float:
    """Records a second."""
    def loop() -> None:
        with path.open("wb", buffering=0) as file:
            for _ in range(PEER_RECORDS):
                file.write(line)
                os.fdatasync(file.fileno())

    return PEER_RECORDS / seconds(loop)


def export(node: Node, name: str, *flags: str) -> Path:
    with (node.scratch / name).open("wb") as file:
        node.ok("audit", "export", *flags, stdout=file)
    return node.scratch / name


def peak_memory(node: Node, key: Path, log: Path) -> float:
    """In MiB, of whichever process needs most."""
    result = finish(node.spawn("/usr/bin/time", "-f", "%M", node.build / "bin/sandboxctl",
                               "audit", "verify", "--key", key, log))
    result.ok()
    return int(result.err) / 1024


def measure_writing(bench: Bench, node: Node) -> None:
    result = flood(node, RECORDS, WRITERS, WINDOW)
    peak = int(process_status(node.daemon_pid())["VmHWM"].split()[0]) / 1024
    wait_for(lambda: not node.names(), "the writers to be removed")
    line = node.ok("audit", "show", "--json", f"writer{WRITERS}", "--kind", "flow").splitlines()[0]
    [peer] = bench.interleave(lambda: write_and_fsync(node.scratch / "peer", f"{line}\n".encode()))
    rate = RECORDS / result.seconds
    bench.report("durable records",
                 f"{rate:.0f}/s, {WRITERS} writers; {rate / peer:.1f}x write+fsync's {peer:.0f}/s",
                 "50,000/s", rate >= 50_000)
    waits = [wait * 1000 for wait in result.quiet_waits]
    print(f"  meanwhile a quiet writer waited {statistics.median(waits):.0f} ms "
          f"(at most {max(waits):.0f}), and the daemon peaked at {peak:.0f} MiB")


def measure_verifying(bench: Bench, node: Node) -> None:
    key = node.scratch / "node.pub"
    key.write_text(node.ok("audit", "key"))
    whole, part = export(node, "whole"), export(node, "part", "--after", str(RECORDS - 10_000))
    assert node.json("audit", "verify", "--json", "--key", key, whole)["records"] >= RECORDS

    ours, peer = bench.interleave(
        lambda: seconds(lambda: node.ok("audit", "verify", "--key", key, whole)),
        lambda: seconds(lambda: finish(node.spawn("openssl", "sha256", whole)).ok()))
    size = whole.stat().st_size // MIB
    bench.report("verify 1,000,000",
                 f"{ours:.2f} s for {size} MiB; {ours / peer:.1f}x openssl sha256",
                 "5 s", ours <= 5)
    most, least = peak_memory(node, key, whole), peak_memory(node, key, part)
    bench.report("verify memory", f"{most:.1f} MiB; {least:.1f} MiB for 10,000 records",
                 "flat", most < least + 1)


def run(bench: Bench) -> None:
    """On a node of its own, so that other topics do not inherit a large log."""
    with closing(Node()) as node:
        node.ok("image", "import", bench.node.scratch / "busybox", "busybox")
        measure_writing(bench, node)
        measure_verifying(bench, node)
