"""A plain flow beside the bare console port, and the time that a new connection takes."""

import os
import socket
import statistics
import time
from contextlib import closing
from pathlib import Path
from queue import Queue
from tempfile import TemporaryDirectory

from bench_idle import memory
from harness import MIB, PATIENCE, Box
from measure import Bench, seconds
from netlab import SERVER4, Lab, LabNode

SIZE = 128 * MIB
CONNECTIONS = 200


class Transfers:
    """Times each at the server, from its accept to the guest's close, which leaves the exec out."""

    def __init__(self) -> None:
        self.payload, self.room = bytes(SIZE), bytearray(MIB)
        self.times: Queue[float] = Queue()

    def discard(self, connection: socket.socket) -> int:
        return sum(iter(lambda: connection.recv_into(self.room), 0))

    def take(self, connection: socket.socket) -> None:
        start = time.perf_counter()
        if self.discard(connection) == SIZE:
            self.times.put(time.perf_counter() - start)

    def give(self, connection: socket.socket) -> None:
        start = time.perf_counter()
        connection.sendall(self.payload)
        connection.shutdown(socket.SHUT_WR)
        self.discard(connection)
        self.times.put(time.perf_counter() - start)

    def rate(self, box: Box, verb: str, port: int) -> float:
        box.sh(f"netprobe {verb} tcp example.com {port} {SIZE}").ok()
        return SIZE / self.times.get(timeout=PATIENCE)


def connect_ms(box: Box, host: str, port: int) -> float:
    times = box.sh(f"netprobe knock tcp {host} {port} {CONNECTIONS}").ok().split()
    return statistics.median(map(float, times))


def flush_ms(folder: Path) -> float:
    with open(folder / "flush", "wb", buffering=0) as file:
        def append() -> None:
            file.write(bytes(400))
            os.fdatasync(file.fileno())

        return 1000 * statistics.median(seconds(append) for _ in range(CONNECTIONS))


def measure(bench: Bench, lab: Lab, node: LabNode) -> None:
    lab.names["example.com"] = [SERVER4]
    flows = Transfers()
    source, sink, echo = lab.tcp(flows.give).port, lab.tcp(flows.take).port, lab.tcp().port
    box = node.create("flows", "--allow", f"example.com:{source},{sink}",
                      "--allow", f"{SERVER4}:{sink},{echo}")

    rates = bench.interleave(
        lambda: flows.rate(box, "drink", source), lambda: bench.bare.link_rate(True, SIZE),
        lambda: flows.rate(box, "pour", sink), lambda: bench.bare.link_rate(False, SIZE))
    for what, (ours, peer) in (("flow, download", rates[:2]), ("flow, upload", rates[2:])):
        bench.report_rate(what, ours, peer)

    flush = flush_ms(node.scratch)
    for what, host in (("an address", SERVER4), ("a name", "example.com")):
        added = connect_ms(box, host, sink) - flush
        bench.report(f"connect to {what}", f"{added:.2f} ms, and {flush:.2f} ms for the flush",
                     "under 5 ms", added < 5)

    opened = int(box.sh(f"netprobe many tcp {SERVER4} {echo} 1000").ok())
    private = memory(box.inspect()["shim_pid"], "Private_Clean|Private_Dirty")
    bench.report("open flows", f"{opened}, after which the shim has {private:.2f} MiB private",
                 "1,000, under 3 MiB", opened == 1000 and private < 3)


def run(bench: Bench) -> None:
    if os.geteuid() != 0:
        print("network: skipped, since it needs root")
        return
    with TemporaryDirectory() as folder, Lab(Path(folder)) as lab, closing(LabNode(lab)) as node:
        measure(bench, lab, node)
