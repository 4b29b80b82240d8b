"""Starting: `sandbox-runtime run` and `sandboxctl exec` beside runc and runsc, and a cold boot."""

import json
import os
import shutil
import statistics
import subprocess
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from uuid import uuid4

import engine_programs
from harness import Word
from measure import Bench, seconds
from roots import make_busybox
from starting import await_maker, await_spares, prime, set_policy

BURST = 5  # launches in a row, of which the first is not counted
# Each runtime's last container leaves the kernel some work, which is not the next one's.
REST_SECONDS = 0.2


def make_bundle(folder: Path, root: Path, *args: str) -> Path:
    """As `runc spec` writes it."""
    folder.mkdir()
    subprocess.run(["runc", "spec"], cwd=folder, check=True)
    config = json.loads((folder / "config.json").read_text())
    config["process"].update(terminal=False, args=args)
    config["root"]["path"] = str(root)
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def new_id() -> str:
    return f"bench-{uuid4().hex[:12]}"


def timed(bench: Bench, *command: Word) -> float:
    return seconds(lambda: subprocess.run(command, env=bench.node.env, check=True,
                                          stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL))


def rested(sampler: Callable[[], float]) -> Callable[[], float]:
    def sample() -> float:
        time.sleep(REST_SECONDS)
        return sampler()

    return sample


def beside(figures: list[float]) -> str:
    ours, runsc, runc = (1000 * figure for figure in figures)
    return (f"{ours / runsc:.2f}x runsc, {ours / runc:.1f}x runc: {ours:.0f} ms, "
            f"runsc {runsc:.0f}, runc {runc:.0f}")


def measure_runtimes(bench: Bench, folder: Path, stack: ExitStack) -> None:
    node, root = bench.node, make_busybox(folder / "root")
    bundle = make_bundle(folder / "true", root, "true")
    ours: list[Word] = [node.build / "bin/sandbox-runtime", "--root", folder / "ours"]
    runsc: list[Word] = [shutil.which("runsc") or engine_programs.debian() / "usr/bin/runsc",
                         "--platform=ptrace", "--network=none", "--root", folder / "runsc"]
    runc: list[Word] = ["runc", "--root", folder / "runc"]
    # With no network, runsc keeps an empty namespace mounted.
    stack.callback(lambda: subprocess.run(["umount", folder / "runsc/null-netns"],
                                          stderr=subprocess.DEVNULL))

    def run(runtime: list[Word]) -> float:
        return timed(bench, *runtime, "run", "--bundle", bundle, new_id())

    def burst(runtime: list[Word]) -> float:
        mean = statistics.mean([run(runtime) for _ in range(BURST)][1:])
        await_maker(node)
        return mean

    def spare() -> float:
        await_spares(node)
        figure = rested(partial(run, ours))()
        await_spares(node)
        return figure

    set_policy(node, spares=0)
    prime(node)
    figures = bench.interleave(*(partial(burst, runtime) for runtime in (ours, runsc, runc)))
    bench.report("run, with no spares", beside(figures), "at most 3x runsc",
                 figures[0] <= 3 * figures[1])
    set_policy(node)
    figures = bench.interleave(*(partial(burst, runtime) for runtime in (ours, runsc, runc)))
    bench.report("run, back to back", beside(figures), "at most 3x runsc",
                 figures[0] <= 3 * figures[1])
    set_policy(node, spares=1)
    run(ours)
    figures = bench.interleave(spare, *(rested(partial(run, peer)) for peer in (runsc, runc)))
    bench.report("run, with a spare", beside(figures), "at most 1x runsc", figures[0] <= figures[1])

    set_policy(node, spares=0)
    idle = make_bundle(folder / "idle", root, "sleep", "600")
    idlers = [(peer, new_id()) for peer in (runsc, runc)]
    for peer, id in idlers:
        timed(bench, *peer, "run", "--detach", "--bundle", idle, id)
        stack.callback(timed, bench, *peer, "delete", "--force", id)
    node.create("idle").sh("true").ok()
    stack.callback(node.ok, "rm", "-f", "idle")
    figures = bench.interleave(
        rested(partial(timed, bench, node.build / "bin/sandboxctl", "exec", "idle", "true")),
        *(rested(partial(timed, bench, *peer, "exec", id, "true")) for peer, id in idlers))
    bench.report("sandboxctl exec", beside(figures), "at most 1x runc", figures[0] <= figures[2])


def run(bench: Bench) -> None:
    node = bench.node
    task = partial(timed, bench, node.build / "bin/sandboxctl", "run", "busybox", "true")

    def with_spare() -> float:
        await_spares(node)
        return task()

    set_policy(node, templates=0)
    ours, peer = bench.interleave(task, bench.bare.boot_seconds)
    bench.report("cold run", f"{ours / peer:.2f}x: {ours:.2f} s, bare QEMU {peer:.2f} s",
                 "at most 1.5x", ours <= 1.5 * peer)
    set_policy(node, spares=0)
    prime(node)
    print(f"{'sandboxctl run':24} {1000 * bench.interleave(task)[0]:.0f} ms from a template")
    if node.records("launch")[-1]["host"]["backend"] == "qemu":
        set_policy(node, spares=1)
        task()
        print(f"{'':24} {1000 * bench.interleave(with_spare)[0]:.0f} ms with a spare")

    if os.geteuid() == 0:
        with TemporaryDirectory(prefix="sandboxd-bench-") as folder, ExitStack() as stack:
            measure_runtimes(bench, Path(folder), stack)
    else:
        print("start: runc and runsc are skipped, since they need root")
    set_policy(node, spares=0)
