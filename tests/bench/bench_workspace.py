"""Unpacking files and `git status` in a workspace, beside the same on the guest's own root."""

import subprocess
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from files import create_debian, guest_seconds, make_repository, status_seconds
from measure import Bench

COUNT = 50_000


def run(bench: Bench) -> None:
    with TemporaryDirectory(prefix="sandboxd-bench-") as folder:
        project = Path(folder)
        groups = [path.name for path in make_repository(project / "repo", COUNT).glob("group*")]
        for group in groups:
            subprocess.run(["tar", "-C", "repo", "-cf", f"{group}.tar", group], cwd=project,
                           check=True)
        box = create_debian(bench.node, "workspace", "--workspace", project)

    # The two places take turns, a group at a time, and each is timed until its files are on disk.
    box.sh("mkdir /workspace/new /repo; cat /workspace/*.tar >/dev/null").ok()
    ours = peer = 0.0
    for group in groups:
        ours += guest_seconds(box, f"tar -C /workspace/new -xf /workspace/{group}.tar && sync")
        peer += guest_seconds(box, f"tar -C /repo -xf /workspace/{group}.tar && sync")
    bench.report("unpack 50,000 files", f"{ours / peer:.2f}x: {ours:.1f} s, own root {peer:.1f} s",
                 "at most 1.5x", ours <= 1.5 * peer)

    # Neither index matches its files' inode numbers, so git reads every file once.
    box.sh("cp -r /workspace/repo/.git /repo; sync; echo 3 >/proc/sys/vm/drop_caches").ok()
    samplers = [partial(status_seconds, box, place) for place in ("/workspace/repo", "/repo")]
    first = [sampler() for sampler in samplers]
    for what, (ours, peer) in (("first", first), ("warm", bench.interleave(*samplers))):
        bench.report(f"{what} git status",
                     f"{ours / peer:.2f}x: {ours:.2f} s, own root {peer:.2f} s",
                     "at most 1.5x", ours <= 1.5 * peer)
    bench.node.ok("rm", "-f", box.name)
