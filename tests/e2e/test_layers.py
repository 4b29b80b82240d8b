"""Layers keep their meaning on the way in and out, as umoci and the engines read them."""

import io
import os
import random
import stat
import subprocess
import tarfile
from contextlib import closing
from pathlib import Path
from typing import Any

import pytest

from archives import (Entry, Node as Inode, entry, file, folder, hardlink, oci_layout, opaque,
                      read_folder, symlink, tarball, whiteout)
from engines import Containerd, Pool
from harness import MIB, Node
from rig import Rig
from specs import build, digest_of, files_of

NAMES = ["a", "b", "c", "n" * 200, "é", "\udcff\udcfe", "s p\n"]
IDS = [0, 1000, 2**21, 2**31 - 1, 2**32 - 2]
CAPABILITY = b"\1\0\0\2\0\x20" + bytes(14)


def random_status(rng: random.Random) -> dict[str, Any]:
    return {"uid": rng.choice(IDS), "gid": rng.choice(IDS), "mtime": rng.randrange(2**31)}


def random_file(rng: random.Random, path: str) -> Entry:
    data = rng.choice([b"", rng.randbytes(rng.randrange(9000))] * 5 + [bytes(2 * MIB) + b"end"])
    xattrs = rng.choice([{}, {"user.a": rng.randbytes(9)}, {"security.capability": CAPABILITY}])
    return file(path, data, mode=rng.choice([0o644, 0o4755, 0o2711, 0]), xattrs=xattrs,
                **random_status(rng))


def random_layer(rng: random.Random, files: list[str], top: str = "") -> list[Entry]:
    """`files` are those that this layer has made so far."""
    entries = [opaque(top)] if top and rng.random() < 0.2 else []
    for name in rng.sample(NAMES, 4):
        path = os.path.join(top, name)
        kind = rng.choice(["file", "file", "link", "hard", "whiteout", "special"]
                          + ["folder"] * 2 * (3 - path.count("/")))
        if kind == "folder":
            entries += [folder(path, rng.choice([0o755, 0o1777, 0o2750]), **random_status(rng),
                               xattrs=rng.choice([{}, {"user.b": b"b", "trusted.c": b"c"}])),
                        *random_layer(rng, files, path)]
        elif kind == "hard" and files:
            entries.append(hardlink(path, rng.choice(files)))
        elif kind == "special":
            entries.append(entry(path, rng.choice([tarfile.FIFOTYPE, tarfile.BLKTYPE]),
                                 devmajor=7, devminor=rng.randrange(2**20), **random_status(rng)))
        elif kind in ("link", "whiteout"):
            entries.append(symlink(path, "no/" * rng.randrange(1, 90)) if kind == "link"
                           else whiteout(path))
        else:
            entries.append(random_file(rng, path))
            files.append(path)
    return entries


def unpack_with_umoci(layout: Path, bundle: Path) -> dict[str, Inode]:
    subprocess.run(["umoci", "unpack", "--image", layout, bundle], check=True)
    nodes = read_folder(bundle / "rootfs")
    for name, node in nodes.items():
        path = bundle / "rootfs" / name
        node.device, node.number = path.lstat().st_rdev, path.lstat().st_ino
        node.xattrs = {key: os.getxattr(path, key, follow_symlinks=False)
                       for key in os.listxattr(path, follow_symlinks=False)
                       if key != "security.selinux"}
    return nodes


def meaning(nodes: dict[str, Inode]) -> dict[str, object]:
    """A file's first name stands for its hard links."""
    first = {node.number: path for path, node in sorted(nodes.items(), reverse=True)}
    return {path: (node, node.xattrs, first[node.number], stat.S_ISBLK(node.mode) and node.device)
            for path, node in nodes.items()}


@pytest.mark.root
@pytest.mark.parametrize("seed", [
    pytest.param(seed, marks=[pytest.mark.slow] * (seed > 2)) for seed in range(40)])
def test_generated_stacks_match_umoci(shared_node: Node, tmp_path: Path, seed: int) -> None:
    rng = random.Random(seed)
    layout = oci_layout(tmp_path / "in", [tarball(random_layer(rng, [])) for _ in range(5)])
    shared_node.ok("image", "import", layout, "stack")
    theirs = meaning(unpack_with_umoci(layout, tmp_path / "first"))
    assert meaning(files_of(shared_node, "stack")) == theirs

    shared_node.ok("image", "export", "stack", tmp_path / "out")
    assert meaning(unpack_with_umoci(tmp_path / "out", tmp_path / "second")) == theirs
    build(shared_node, tmp_path, {"base": digest_of(shared_node, "stack")}).ok()
    assert digest_of(shared_node, "app") == digest_of(shared_node, "stack")


def test_an_export_comes_back_the_same(shared_node: Node, tmp_path: Path) -> None:
    (tmp_path / "root").mkdir()
    for name, offset in ("holes", 900 * MIB), ("void", None):
        with open(tmp_path / "root" / name, "wb") as sparse:
            sparse.truncate(1000 * MIB)
            if offset:
                os.pwrite(sparse.fileno(), b"middle", offset)
    shared_node.ok("image", "import", tmp_path / "root", "team/sparse:1")
    shared_node.ok("image", "export", "team/sparse:1", "out.tar", cwd=tmp_path)
    piped = shared_node.ctl("image", "export", "team/sparse:1", "-").stdout
    assert piped == (tmp_path / "out.tar").read_bytes() and len(piped) < 2 * MIB
    with tarfile.open(fileobj=io.BytesIO(piped)) as archive:
        assert {"index.json", "oci-layout", "manifest.json"} < set(archive.getnames())
    shared_node.ok("image", "import", tmp_path / "out.tar", "back")
    assert digest_of(shared_node, "back") == digest_of(shared_node, "team/sparse:1")


def test_a_failed_export_leaves_nothing(shared_node: Node, tmp_path: Path) -> None:
    shared_node.ok("image", "import", "-", "odd", input=tarball([file("a/.wh.b")]))
    (tmp_path / "old.tar").write_text("old")
    for name, place, words in [("odd", "old.tar", "/a/.wh.b: in a layer"),
                               ("ghost", "new", "no image ghost"),
                               ("busybox", ".", "exists already"),
                               ("busybox", "new.tar.gz", "does not compress"),
                               ("busybox", "no/new", "cannot create")]:
        shared_node.ctl("image", "export", name, place, cwd=tmp_path).refused(words)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
    with open("/dev/full", "wb") as full:
        shared_node.ctl("image", "export", "busybox", "-", stdout=full).refused("No space")


@pytest.fixture
def exported(shared_node: Node, tmp_path: Path) -> bytes:
    build(shared_node, tmp_path, {
        "base": digest_of(shared_node, "busybox"), "user": "nobody", "workdir": "/etc",
        "env": {"WORD": "hello"}, "entrypoint": ["sh", "-c"], "cmd": ["echo $WORD $(id -u) $PWD"]}
    ).ok()
    return shared_node.ctl("image", "export", "app", "-").stdout


@pytest.mark.root
@pytest.mark.slow
@pytest.mark.parametrize("program", ["docker", "podman"])
def test_engines_run_an_export(pool: Pool, program: str, exported: bytes) -> None:
    engine = pool.engine(program, "runc")
    engine.ok("load", input=exported)
    assert engine.ok("run", "--rm", "--pull=never", "--network=none", "--runtime=runc",
                     "docker.io/library/app") == "hello 65534 /etc\n"


@pytest.mark.root
@pytest.mark.slow
def test_containerd_runs_an_export(exported: bytes) -> None:
    with closing(Rig()) as rig:
        containerd = Containerd(rig)
        containerd.ok("images", "import", "-", input=exported)
        assert containerd.ok("run", "--rm", "docker.io/library/app:latest",
                             "exported") == "hello 65534 /etc\n"
