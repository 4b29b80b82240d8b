"""Checkpoints beside a start under runsc; rollbacks and forks beside a start of our own."""

import itertools
import os
import shutil
import subprocess
from collections.abc import Callable

import engine_programs
from bench_start import make_bundle, new_id, timed
from harness import MIB, Box, Node
from measure import Bench, seconds
from starting import set_policy

DEPTH = 200
numbers = itertools.count()


def write(box: Box, path: str, mebibytes: int) -> None:
    """The file is then both in the guest's memory and on its disk, so it counts twice."""
    byte = 1 + next(numbers) % 255
    box.sh(f"pump write {mebibytes * MIB} {MIB} {byte} 1<>{path} && sync {path}").ok()


def beside(ours: float, peer: float, name: str) -> str:
    return f"{ours / peer:.2f}x: {ours * 1000:.0f} ms, {name} {peer * 1000:.0f} ms"


def measure(bench: Bench, box: Box, what: str, runsc: Callable[[], float]) -> None:
    node = box.node

    def checkpoint() -> float:
        write(box, "/step", 10)
        return seconds(lambda: node.ok("checkpoint", "--replace", box.name, "last"))

    def roll_back() -> float:
        write(box, "/step", 10)
        return seconds(lambda: node.ok("rollback", box.name, "last"))

    def fork() -> float:
        taken = seconds(lambda: node.ok("fork", f"{box.name}@last", "child"))
        node.ok("rm", "-f", "child")
        return taken

    def start() -> float:
        return seconds(lambda: node.ok("run", "busybox", "true"))

    checkpoint()
    ours, peer = bench.interleave(checkpoint, runsc)
    bench.report(f"checkpoint, {what}", beside(ours, peer, "runsc"), "at most 1x", ours <= peer)
    *restores, peer = bench.interleave(roll_back, fork, start)
    for verb, ours in zip(("rollback", "fork"), restores):
        bench.report(f"{verb}, {what}", beside(ours, peer, "a start"), "at most 1.2x",
                     ours <= 1.2 * peer)


def measure_all(bench: Bench, node: Node, runsc: Callable[[], float]) -> None:
    small = node.create("small", "--memory", "256M")
    measure(bench, small, "256 MiB", runsc)
    for step in range(DEPTH):
        write(small, f"/file-{step % 50}", 1)
        node.ok("checkpoint", small.name, f"deep-{step}")
    measure(bench, small, f"{DEPTH} deep", runsc)
    node.ok("rm", "-f", small.name)

    large = node.create("large", "--memory", "2G")
    measure(bench, large, "2 GiB", runsc)
    write(large, "/bulk", 1024)
    measure(bench, large, "1 GiB used", runsc)
    node.ok("rm", "-f", large.name)


def run(bench: Bench) -> None:
    if os.geteuid() != 0:
        print("checkpoints: skipped, since runsc needs root")
        return
    node, folder = bench.node, bench.node.scratch / "runsc"
    bundle = make_bundle(folder, node.scratch / "busybox", "true")
    runsc = shutil.which("runsc") or engine_programs.debian() / "usr/bin/runsc"
    set_policy(node, spares=0)
    try:
        measure_all(bench, node, lambda: timed(
            bench, runsc, "--platform=ptrace", "--network=none", "--root", folder / "state", "run",
            "--bundle", bundle, new_id()))
    finally:
        # With no network, runsc keeps an empty namespace mounted.
        subprocess.run(["umount", folder / "state/null-netns"], stderr=subprocess.DEVNULL)
