"""Import and launch of an image with 1,000,000 files. See bench_images."""

import tarfile
from pathlib import Path
from tempfile import TemporaryDirectory

from archives import file
from bench_images import LAYERS, SCALE, compare_import, compare_launch, make_layout
from measure import Bench

FILES = int(SCALE * 1_000_000)


def tiny_files(layer: int, count: int) -> bytes:
    """A million TarInfos would take longer to make than all that is measured."""
    parts = []
    header = bytearray(file("x", b"x" * 20)[0].tobuf(tarfile.USTAR_FORMAT))
    header[0], header[148:156] = 0, b" " * 8
    fixed = sum(header)
    for number in range(count):
        name = b"layer%d/folder%d/file%d.c" % (layer, number // 100, number)
        checksum = b"%06o\0 " % (fixed + sum(name))
        parts.append(name + header[len(name):148] + checksum + header[156:]
                     + (b"%10d%10d" % (layer, number)).ljust(512, b"\0"))
    return b"".join(parts) + bytes(1024)


def run(bench: Bench) -> None:
    with TemporaryDirectory(prefix="sandboxd-bench-") as scratch:
        work = Path(scratch)
        layout = make_layout(work / "many", (tiny_files(i, FILES // LAYERS) for i in range(LAYERS)))
        compare_import(bench, f"{FILES:,} files", layout, FILES)
        compare_launch(bench, layout, work)
