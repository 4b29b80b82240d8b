"""Seeded random trees, with sizes at the format's boundaries, through the image writer."""

import os
import random
import stat
import tarfile
from pathlib import Path

import pytest

from archives import (BLOCK, Entry, Json, Node, file, finish_job, folder, read_image, start_job,
                      symlink, tarball)

SIZES = [0, 1, BLOCK - 1, BLOCK, BLOCK + 1, 3 * BLOCK]
# These sort before, between and after "." and "..", and differently as signed bytes.
LETTERS = "!-.0a~\udc80\udcff"
KINDS = {tarfile.REGTYPE: stat.S_IFREG, tarfile.DIRTYPE: stat.S_IFDIR,
         tarfile.SYMTYPE: stat.S_IFLNK}

each_seed = pytest.mark.parametrize("seed", [
    pytest.param(seed, marks=[pytest.mark.slow] * (seed > 2)) for seed in range(40)])


def random_tree(rng: random.Random, top: str = "") -> list[Entry]:
    """A folder's names fill from none to several blocks."""
    names = {"".join(rng.choices(LETTERS, k=rng.choice([1, 3, 52, 244, 255])))
             for _ in range(rng.choice([0, 1, 15, 16, 64] if top else [20, 40]))}
    entries = []
    for name in sorted(names - {"."}):
        path = top + name
        status = {"uid": rng.choice([0, 65535, 65536]), "mtime": rng.choice([0, 1, 2**32])}
        xattrs = {f"user.{i}": rng.randbytes(rng.choice([0, 1, 3, 4, BLOCK - 70]))
                  for i in range(rng.choice([0, 0, 1, 3]))}
        if rng.random() < 0.1 and top.count("/") < 2:
            entries += [folder(path, 0o750, xattrs=xattrs, **status), *random_tree(rng, f"{path}/")]
        elif rng.random() < 0.2:
            entries.append(symlink(path, "t" * rng.choice([1, 100, 101, BLOCK - 1])))
        else:
            size = rng.choice(SIZES)
            data = rng.choice([rng.randbytes(size), bytes(size)])
            entries.append(file(path, data, xattrs=xattrs, **status))
    return entries


def write(scratch: Path, entries: list[Entry]) -> Json:
    (scratch / "source").write_bytes(tarball(entries))
    return finish_job(start_job("import", {"store": scratch / "store", "source": scratch / "source",
                                           "name": "x"}))


def meaning(entry: Entry) -> tuple[Node, dict[str, bytes]]:
    info, data = entry
    mode = KINDS[info.type] | (0o777 if info.issym() else info.mode)
    return (Node(mode, info.uid, info.gid, int(info.mtime) * 10**9, data or info.linkname.encode()),
            {name.removeprefix("SCHILY.xattr."): os.fsencode(value)
             for name, value in info.pax_headers.items()})


@each_seed
def test_a_tree_comes_back_as_it_went_in(tmp_path: Path, seed: int) -> None:
    rng = random.Random(seed)
    entries = random_tree(rng)
    expected = {entry[0].name: meaning(entry) for entry in entries}
    for order in entries, rng.sample(entries, len(entries)):
        nodes = read_image(tmp_path / "store", write(tmp_path, order))
        assert {path: (node, node.xattrs) for path, node in nodes.items()} == expected


@each_seed
def test_the_digest_follows_the_tree(tmp_path: Path, seed: int) -> None:
    rng = random.Random(seed)
    entries = random_tree(rng)
    digests = [write(tmp_path, entries)["digest"]]
    (tmp_path / "elsewhere").mkdir()
    assert write(tmp_path / "elsewhere", entries)["digest"] == digests[0]

    index = rng.choice([i for i, (_, data) in enumerate(entries) if data])
    info, data = entries[index]
    at = rng.randrange(len(data))
    entries[index] = info, data[:at] + bytes([data[at] ^ 1]) + data[at + 1:]
    digests.append(write(tmp_path, entries)["digest"])
    for field in "mode", "uid", "gid", "mtime":
        setattr(info, field, getattr(info, field) ^ 1)
        digests.append(write(tmp_path, entries)["digest"])
    assert len(set(digests)) == len(digests)
