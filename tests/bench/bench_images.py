"""Import beside `umoci unpack` plus `mkfs.erofs`, what images share, and launch time against size.

$BENCH_SCALE shrinks the images, for trying this out.
"""

import json
import os
import random
import shutil
import subprocess
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import roots
from archives import Entry, Layout, file, folder, tarball
from harness import MIB, Node, finish
from measure import Bench, seconds

SCALE = float(os.environ.get("BENCH_SCALE", 1))
BYTES_PER_FILE = 256  # of memory, beside 100 MiB
LAYERS = 4


def mixed_files(layer: int, size: int) -> Iterator[Entry]:
    """Mostly small, with most bytes in a few large ones, and about half compressible."""
    rng = random.Random(layer)
    for number in range(size):
        length = min(int(rng.lognormvariate(8.3, 2.2)), 32 * MIB, size)
        yield file(f"layer{layer}/{number // 50}/{number}",
                   rng.randbytes(length // 2).hex().encode())
        if (size := size - length) <= 0:
            return


def make_layout(path: Path, layers: Iterable[bytes]) -> Path:
    layout = Layout(path)
    layout.tag("latest", layout.image(list(layers)))
    return path


def pack(node: Node, layout: Path) -> tuple[float, float]:
    """The packer's seconds and peak MiB, on the request that the daemon would send it."""
    store = layout.with_name("store")
    packer = finish(node.spawn("time", "-f", "%e %M", node.build / "lib/sandboxd/sandbox-image",
                               "import"),
                    json.dumps({"store": str(store), "source": str(layout), "name": "x"}).encode())
    packer.ok()
    shutil.rmtree(store)
    elapsed, peak = map(float, packer.err.split())
    return elapsed, peak / 1024


def peer_seconds(layout: Path, patience: float) -> float:
    """Unlike ours, its result is neither hashed nor flushed to the disk."""
    work = layout.with_name("peer")

    def convert() -> None:
        with suppress(subprocess.TimeoutExpired):
            subprocess.run(["umoci", "unpack", "--image", layout, work,
                            *["--rootless"] * (os.geteuid() != 0)],
                           check=True, timeout=patience)
            subprocess.run(["mkfs.erofs", "--quiet", work / "image", work / "rootfs"], check=True)

    elapsed = seconds(convert)
    subprocess.run(["rm", "-rf", work], check=True)
    return elapsed


def compare_import(bench: Bench, what: str, layout: Path, files: int) -> None:
    """One round each. umoci can take many minutes, so it is stopped once it is well behind."""
    ours, peak = pack(bench.node, layout)
    patience = max(60, 2 * ours)
    peer = peer_seconds(layout, patience)
    allowed = 100 + files * BYTES_PER_FILE / MIB
    bench.report(f"import, {what}", f"{ours / peer:.2f}x: {ours:.1f} s, umoci + mkfs {peer:.1f} s"
                 + " or more" * (peer >= patience),
                 "at most 1x", ours <= peer)
    bench.report("  its memory", f"{peak:.0f} MiB for {files:,} files",
                 f"100 MiB + {BYTES_PER_FILE} B a file", peak <= allowed)


def compare_launch(bench: Bench, layout: Path, work: Path) -> None:
    node = bench.node
    base = node.json("image", "import", "--json", layout, "data")["digest"]
    roots.make_busybox(work / "busybox")
    (work / "large.json").write_text(json.dumps(
        {"base": base, "files": [{"source": "busybox", "target": "/"}]}))
    size = node.json("image", "build", "--json", work / "large.json")["size"]
    large, small = bench.interleave(lambda: seconds(lambda: node.ok("run", "large", "true")),
                                    lambda: seconds(lambda: node.ok("run", "busybox", "true")))
    bench.report(f"  run, {size / MIB:,.0f} MiB image",
                 f"{large / small:.2f}x: {large:.2f} s, busybox {small:.2f} s", "at most 1.1x",
                 large <= 1.1 * small)
    node.ok("image", "rm", "data", "large")


def measure_sharing(bench: Bench, work: Path) -> None:
    """Twenty images of 2 MiB each on Debian's root, against the layers as plain tarballs."""
    node, layout, base = bench.node, Layout(work / "family"), roots.debian_tarball().read_bytes()
    before = node.api("GET", "/v1/images")[1]["size"]
    tops = [tarball([folder("opt"), *mixed_files(100 + i, 2 * MIB)]) for i in range(20)]
    for i, top in enumerate(tops):
        layout.tag(str(i), layout.image([base, top], compress=False))
        node.ok("image", "import", layout.path, f"family:{i}")
    ours = node.api("GET", "/v1/images")[1]["size"] - before
    distinct = len(base) + sum(map(len, tops))
    bench.report("20 images on one base",
                 f"{ours / distinct:.2f}x: {ours / MIB:.0f} MiB, layers {distinct / MIB:.0f} MiB",
                 "at most 1.3x", ours <= 1.3 * distinct)
    node.ok("image", "rm", *(f"family:{i}" for i in range(len(tops))))


def run(bench: Bench) -> None:
    with TemporaryDirectory(prefix="sandboxd-bench-") as scratch:
        work = Path(scratch)
        layers = [list(mixed_files(i, int(SCALE * 1024 * MIB / LAYERS))) for i in range(LAYERS)]
        layout = make_layout(work / "large", map(tarball, layers))
        compare_import(bench, f"{SCALE:g} GiB", layout, sum(map(len, layers)))
        compare_launch(bench, layout, work)
        measure_sharing(bench, work)
