"""A live mount: sequential I/O beside the bare console port, `git status` beside a workspace."""

import shutil
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from files import create_debian, guest_seconds, make_repository, status_seconds
from harness import MIB, Box
from measure import Bench

COUNT = 10_000
SIZE = 128 * MIB


def write_rate(box: Box) -> float:
    box.sh("rm -f /m/big").ok()
    return SIZE / guest_seconds(box, f"/m/pump write {SIZE} {MIB} >/m/big")


def read_rate(box: Box) -> float:
    box.sh("echo 1 >/proc/sys/vm/drop_caches; cat /m/pump >/dev/null").ok()
    return SIZE / guest_seconds(box, f"/m/pump read {SIZE} {MIB} </m/big")


def run(bench: Bench) -> None:
    with TemporaryDirectory(prefix="sandboxd-bench-") as folder:
        shutil.copy(bench.bare.pump, folder)
        box = create_debian(bench.node, "mount", "--mount", f"{folder}:/m:rw",
                            "--workspace", make_repository(Path(folder, "repo"), COUNT))
        rates = bench.interleave(lambda: write_rate(box), lambda: bench.bare.link_rate(False, SIZE),
                                 lambda: read_rate(box), lambda: bench.bare.link_rate(True, SIZE))
        for what, (ours, peer) in (("mount write", rates[:2]), ("mount read", rates[2:])):
            bench.report_rate(what, ours, peer)

        samplers = [partial(status_seconds, box, place) for place in ("/m/repo", "/workspace")]
        first = [sampler() for sampler in samplers]
        ours, peer = bench.interleave(*samplers)
        bench.report("mount warm git status",
                     f"{ours / peer:.2f}x: {ours:.2f} s, workspace {peer:.2f} s "
                     f"(first: {first[0]:.1f}, {first[1]:.1f})", "at most 5x", ours <= 5 * peer)
        bench.node.ok("rm", "-f", box.name)
