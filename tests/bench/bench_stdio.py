"""A task's standard input and output, beside the bare console port."""

import os
import time

from harness import MIB, Box, finish, read_line
from measure import Bench

SIZE = 128 * MIB
BLOCK = 128 * 1024  # as the peer's


def input_rate(box: Box) -> float:
    payload = bytes(SIZE)
    task = box.start(f"echo ready; pump read {SIZE} {BLOCK} && echo done", "-i")
    assert read_line(task) == "ready\n" and task.stdin
    start = time.perf_counter()
    assert task.stdin.write(payload) == SIZE
    assert read_line(task) == "done\n"
    elapsed = time.perf_counter() - start
    finish(task).ok()
    return SIZE / elapsed


def output_rate(box: Box) -> float:
    task = box.start(f"echo ready; read go; exec pump write {SIZE} {BLOCK}", "-i")
    assert read_line(task) == "ready\n" and task.stdin and task.stdout
    total, room = 0, bytearray(MIB)
    start = time.perf_counter()
    task.stdin.write(b"\n")
    while total < SIZE and (count := os.readv(task.stdout.fileno(), [room])):
        total += count
    elapsed = time.perf_counter() - start
    assert total == SIZE and finish(task).ok() == ""
    return SIZE / elapsed


def run(bench: Bench) -> None:
    box = bench.node.create("stdio")
    rates = bench.interleave(lambda: input_rate(box), lambda: bench.bare.link_rate(True, SIZE),
                             lambda: output_rate(box), lambda: bench.bare.link_rate(False, SIZE))
    for what, (ours, peer) in (("stdin", rates[:2]), ("stdout", rates[2:])):
        bench.report_rate(what, ours, peer)
    bench.node.ok("rm", "-f", box.name)
