"""`sandbox-image import`, driven directly: what it writes, what it refuses, and what it leaves."""

import bz2
import gzip
import lzma
import os
import random
import resource
import stat
import subprocess
import tarfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest

from archives import (Entry, Json, Layout, Node, check_disk, docker_save, entry, extents, file,
                      finish_job, folder, hardlink, oci_layout, opaque, read_folder, read_image,
                      start_job, symlink, tarball, whiteout)

MIB = 1 << 20
NOISE = random.Random(0).randbytes(300_000)
BASE = tarball([folder("etc"), file("etc/base", NOISE)])
TOP = tarball([file("top", b"top")])


def zstd(data: bytes) -> bytes:
    return subprocess.run(["zstd"], input=data, capture_output=True, check=True).stdout


COMPRESSORS: list[Callable[[bytes], bytes]] = [gzip.compress, lzma.compress, bz2.compress, zstd]


class Store:
    def __init__(self, scratch: Path) -> None:
        self.scratch = scratch
        self.path = scratch / "store"

    def start(self, source: Path | bytes, name: str = "x", request: Json | None = None,
              **options: Any) -> "subprocess.Popen[bytes]":
        if isinstance(source, bytes):
            (self.scratch / "source").write_bytes(source)
            source = self.scratch / "source"
        return start_job("import", {"store": self.path, "source": source, "name": name,
                                    **(request or {})}, **options)

    def add(self, source: Path | bytes, name: str = "x", request: Json | None = None) -> Json:
        return finish_job(self.start(source, name, request))

    def read(self, source: Path | bytes, name: str = "x") -> dict[str, Node]:
        return read_image(self.path, self.add(source, name))

    def stack(self, *layers: list[Entry]) -> dict[str, Node]:
        return self.read(docker_save({"x": [tarball(layer) for layer in layers]}))

    def files(self) -> set[Path]:
        return {path for path in self.path.rglob("*") if path.is_file()}

    def refuse(self, source: Path | bytes, name: str = "x", **options: Any) -> str:
        before = self.files()
        message: str = finish_job(self.start(source, name, **options), "error")["message"]
        assert self.files() == before
        return message


@pytest.fixture
def store(tmp_path: Path) -> Store:
    return Store(tmp_path)


@pytest.fixture
def root(tmp_path: Path) -> Path:
    top = tmp_path / "root"
    (top / "many").mkdir(parents=True)
    for size in 0, 1, 4095, 4096, 4097, MIB, 2 * MIB + 1:
        (top / f"size-{size}").write_bytes(random.Random(size).randbytes(size))
    for i in range(400):
        (top / "many" / f"{i}{'n' * (i % 250)}").write_text(str(i))
    for name in "!", "-", ".a", "é", "e\u0301", "\udcff", "n" * 255, "a\nb", ".wh.kept":
        (top / name).write_bytes(os.fsencode(name))
    (top / "long-link").symlink_to("t/" * 2040)
    (top / "link").symlink_to("/etc")
    os.link(top / "size-1", top / "hard")
    os.mkfifo(top / "fifo")
    return top


def test_a_folder_comes_back_whole(store: Store, root: Path) -> None:
    image = store.add(root)
    nodes = read_image(store.path, image)
    assert nodes == read_folder(root)
    assert (nodes["hard"].number, nodes["hard"].links) == (nodes["size-1"].number, 2)

    check_disk(store.path, image, f"--extract={store.scratch / 'out'}")
    assert ({path: node.data for path, node in read_folder(store.scratch / "out").items()}
            == {path: node.data for path, node in nodes.items()})


def test_one_tree_gives_one_digest(store: Store, root: Path) -> None:
    with open(root / "sparse", "wb") as sparse:
        sparse.seek(3 * MIB + 5)
        sparse.write(b"middle")
        sparse.truncate(9 * MIB + 7)
    image = store.add(root)
    assert read_image(store.path, image)["sparse"].data == (root / "sparse").read_bytes()
    assert image["size"] < 7 * MIB

    copy = store.scratch / "copy"
    subprocess.run(["cp", "-a", "--sparse=never", root, copy], check=True)
    other = store.start(copy, umask=0o077, env={"LC_ALL": "C.UTF-8", "TZ": "Asia/Tokyo"})
    assert finish_job(other)["digest"] == image["digest"]
    with subprocess.Popen(["tar", "-c", "--sparse", "--sort=name", "--format=pax", "-C", root, "."],
                          stdout=subprocess.PIPE) as tar:
        assert tar.stdout
        piped = store.add(Path(f"/proc/{os.getpid()}/fd/{tar.stdout.fileno()}"))
    assert piped["digest"] == image["digest"]


@pytest.mark.parametrize("compress", COMPRESSORS)
def test_compression(store: Store, compress: Callable[[bytes], bytes]) -> None:
    packed = compress(BASE[:1000]) + compress(BASE[1000:])
    assert store.add(packed)["digest"] == store.add(BASE)["digest"]
    assert "truncated or damaged" in store.refuse(packed[:-3])
    flipped = bytearray(packed)
    flipped[len(packed) // 2] ^= 1
    assert "truncated or damaged" in store.refuse(bytes(flipped))


def test_inodes_keep_their_attributes(store: Store) -> None:
    kept = {"security.capability": b"\1\0\0\2\0\x20" + bytes(14), "user.big": b"\xff" * 9000,
            "user.empty": b"", "trusted.x": b"y", "system.posix_acl_access": b"\2\0\0\0"}
    dropped = {"trusted.overlay.opaque": b"y", "security.selinux": b"z", "com.apple.x": b"z"}
    nodes = store.stack([
        file("a/b/ping", b"ping", mode=0o4755, uid=2**32 - 2, gid=70000, mtime=2**33,
             xattrs=kept | dropped),
        entry("disk", tarfile.BLKTYPE, devmajor=259, devminor=0x12345),
        entry("overlay-whiteout", tarfile.CHRTYPE)])
    assert nodes.keys() == {"a", "a/b", "a/b/ping", "disk"}
    assert nodes["a"] == Node(stat.S_IFDIR | 0o755, 0, 0, 0, b"") and nodes["a"].links == 3
    assert nodes["a/b/ping"] == Node(0o104755, 2**32 - 2, 70000, 2**33 * 10**9, b"ping")
    assert nodes["a/b/ping"].xattrs == kept
    assert nodes["disk"].device == os.makedev(259, 0x12345)


def test_a_folder_keeps_its_attributes(store: Store, root: Path) -> None:
    os.setxattr(root / "many", "user.note", b"\0\1")
    assert store.read(root)["many"].xattrs == {"user.note": b"\0\1"}


def test_whiteouts_hide_only_earlier_layers(store: Store) -> None:
    nodes = store.stack(
        [file(path) for path in ("gone", "again/old", "o/old", "o/sub/old", "d/old", "f", "kept")],
        [whiteout("gone"), whiteout("never/was"), file("again/new"), whiteout("again"),
         file("o/sub/new"), opaque("o"), file("o/later"), file("d"), folder("f"), file("f/new")],
        [folder("d"), file("o/sub/third")])
    assert nodes.keys() == {"again", "again/new", "o", "o/sub", "o/sub/new", "o/sub/third",
                            "o/later", "d", "f", "f/new", "kept"}


def test_links_across_layers(store: Store) -> None:
    nodes = store.stack(
        [file("usr/lib/old", b"old"), file("usr/lib/gone"), symlink("lib", "usr/lib"),
         symlink("usr/up", "../../../tmp"), symlink("usr/abs", "/lib")],
        [file("lib/new"), whiteout("lib/gone"), file("usr/up/in"), hardlink("usr/abs/h", "lib/old"),
         hardlink("h2", "/usr/lib/old")],
        [file("usr/lib/old", b"replaced")])
    assert nodes.keys() == {"usr", "usr/lib", "usr/lib/old", "usr/lib/new", "usr/lib/h", "h2",
                            "lib", "usr/up", "usr/abs", "tmp", "tmp/in"}
    assert (nodes["h2"].data, nodes["h2"].links) == (b"old", 2)
    assert (nodes["usr/lib/old"].data, nodes["usr/lib/old"].links) == (b"replaced", 1)


def random_layer(rng: random.Random, top: str = "", depth: int = 0) -> list[Entry]:
    entries = [opaque(top)] if top and rng.random() < 0.2 else []
    for name in rng.sample("abcde", 3):
        path = os.path.join(top, name)
        kind = rng.choice(["file", "link", "whiteout"] + ["folder"] * (4 - depth))
        if kind == "folder":
            entries += [folder(path, rng.choice([0o755, 0o700]))]
            entries += random_layer(rng, path, depth + 1)
        else:
            entries.append({"file": file(path, rng.randbytes(rng.randrange(9000))),
                            "link": symlink(path, "nowhere"), "whiteout": whiteout(path)}[kind])
    return entries


@pytest.mark.parametrize("seed", range(6))
def test_layer_stacks_match_umoci(store: Store, seed: int) -> None:
    rng = random.Random(seed)
    layout = oci_layout(store.scratch / "oci", [tarball(random_layer(rng)) for _ in range(6)])
    subprocess.run(["umoci", "unpack", "--rootless", "--image", layout, store.scratch / "bundle"],
                   check=True)
    theirs = read_folder(store.scratch / "bundle/rootfs")
    assert ({path: (node.mode, node.data) for path, node in store.read(layout).items()}
            == {path: (node.mode, node.data) for path, node in theirs.items()})


def test_every_form_of_an_image_gives_one_digest(store: Store) -> None:
    layers = [BASE, TOP, b"", BASE]
    config: Json = {"Cmd": ["sh"], "Env": ["A=b"], "User": "1:2", "Entrypoint": None, "Labels": {}}
    layout = oci_layout(store.scratch / "oci", layers, config)
    image = store.add(layout)
    assert image["config"] == {"Cmd": ["sh"], "Env": ["A=b"], "User": "1:2"}
    assert image["layers"] == 2
    for source in (subprocess.check_output(["tar", "-c", "-C", layout, "."]),
                   subprocess.check_output(["tar", "-cz", "-C", store.scratch, "oci"]),
                   docker_save({"a:1": layers}, config),
                   zstd(docker_save({"a:1": layers}, config, legacy=True))):
        assert store.add(source)["digest"] == image["digest"]
    assert "oci-layout" in read_image(store.path, store.add(layout, request={"as": "folder"}))
    assert "manifest.json" in store.read(tarball([file("manifest.json", b'{"name": "app"}')]))


def test_choosing_among_images(store: Store) -> None:
    saved = docker_save({"example.com/team/app:1": [BASE], "tool:2": [TOP], "tool:3": [BASE]})
    assert "etc" in store.read(saved, "app")
    assert "top" in store.read(saved, "tool:2")
    assert "top" in store.read(saved, "mine:2")
    for name in "other", "tool":
        assert "example.com/team/app:1, tool:2, tool:3" in store.refuse(saved, name)

    layout = Layout(store.scratch / "oci")
    arm = layout.image([BASE], architecture="arm64")
    layout.tag("both", layout.index({"arm64": arm, "amd64": layout.image([TOP])}))
    layout.tag("index", layout.index({"arm64": arm}))
    layout.tag("config", arm)
    assert store.read(layout.path, "x:both").keys() == {"top"}
    assert "both, index, config" in store.refuse(layout.path)
    for name in "x:index", "x:config":
        assert "is for linux/arm64, not linux/amd64" in store.refuse(layout.path, name)


def test_every_blob_is_checked(store: Store) -> None:
    layout = oci_layout(store.scratch / "oci", [BASE], compress=False)
    for blob in list((layout / "blobs/sha256").iterdir()):
        good = blob.read_bytes()
        blob.write_bytes(good + b" ")
        assert f"{blob.name}: its digest is" in store.refuse(layout)
        blob.unlink()
        assert f"lacks the file blobs/sha256/{blob.name}" in store.refuse(layout)
        blob.symlink_to(store.scratch / "outside")
        assert "leads out of the folder" in store.refuse(layout)
        blob.unlink()
        blob.write_bytes(good)
    saved = docker_save({"x": [BASE]}, legacy=True)
    assert "its diff_id is" in store.refuse(saved.replace(NOISE[:16], bytes(16)))


REFUSED = {
    "could leave the image": tarball([file("a/../../b")]),
    "hard link to ../b: a path with": tarball([hardlink("a", "../b")]),
    "hard link to b, which is not a file": tarball([folder("b"), hardlink("a", "b")]),
    "a is not a folder": tarball([file("a"), file("a/b")]),
    "the root must be a folder": tarball([symlink(".", "a")]),
    "limit of 40 symbolic links": tarball([symlink("a", "a"), file("a/b")]),
    "limit of 255 bytes": tarball([file("n" * 256)]),
    "limit of 4095 bytes": tarball([file("a/" * 2048 + "b")]),
    "1 to 4095 bytes": tarball([symlink("a", "t" * 4096)]),
    "owner or group": tarball([file("a", uid=2**32)]),
    "65535 for a value": tarball([file("a", xattrs={"user.a": b"v" * 65536})]),
    "device number": tarball([entry("a", tarfile.CHRTYPE, devmajor=4096)]),
    "with their holes": tarball([file("a", pax_headers={
        "GNU.sparse.size": str(2**50), "GNU.sparse.map": "0,0"})]),
    "whiteout names no file": docker_save({"x": [tarball([file("a/.wh...")])]}),
    "the limit is 128": docker_save({"x": [TOP] * 129}),
    '"Cmd"': docker_save({"x": [TOP]}, {"Cmd": "sh"}),
    "etc/base: the archive is truncated": BASE[:5000],
    "end marker is missing": BASE[:512],
    "data follows its end marker": BASE[:512] + bytes(512) + BASE[1024:],
    "truncated or damaged": BASE[:512] + b"X" + BASE[513:],
    "compressed more than once": lzma.compress(lzma.compress(TOP)),
    "holds no files": tarball([]),
    "a zip file": b"PK\3\4" + bytes(600),
    "not a tar archive": b"FROM debian\n" * 100,
    "it is empty": b"",
}


@pytest.mark.parametrize("message", REFUSED)
def test_bad_input_is_refused(store: Store, message: str) -> None:
    assert message in store.refuse(REFUSED[message])


def test_a_decompression_bomb_is_refused(store: Store) -> None:
    header = file("zeros", size=100 << 30)[0].tobuf()
    assert "1000 times its size" in store.refuse(zstd(header) + zstd(bytes(64 * MIB)) * 1600)


def test_depth_needs_no_stack(store: Store) -> None:
    deep = "d/" * 2000
    entries = [symlink("0", deep)] + [symlink(f"{i}/next", deep) if odd else
                                      symlink(str(i + 1), f"{i}/next")
                                      for i in range(18) for odd in (True, False)]
    job = store.start(tarball(entries),
                      preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_STACK, (MIB, MIB)))
    assert finish_job(job)["size"] > 18 * 2000 * 64


def test_images_share_layers_and_free_them(store: Store) -> None:
    one = extents(store.path, store.add(docker_save({"x": [BASE]}), "one"))
    two = extents(store.path, store.add(docker_save({"x": [BASE, TOP]}), "two"))
    assert one[1] == two[1]
    assert store.add(tarball([folder("empty")]), "two:latest")["layers"] == 0
    assert [path.exists() for path in two] == [False, True, False]


def test_importing_again_repairs(store: Store) -> None:
    image = store.add(BASE, request={"durable": False})
    good = check_disk(store.path, image)
    for path in store.path.glob("[bn]*/*"):
        with open(path, "r+b") as damaged:
            damaged.write(b"damage")
    assert check_disk(store.path, store.add(BASE)) == good


def test_a_full_disk_leaves_nothing(store: Store) -> None:
    store.add(TOP)
    assert "cannot write" in store.refuse(
        BASE, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (8192, 8192)))


def test_it_is_confined_and_a_kill_leaves_nothing(store: Store) -> None:
    store.add(TOP)
    before = store.files()
    os.mkfifo(store.scratch / "pipe")
    with store.start(store.scratch / "pipe") as job, open(store.scratch / "pipe", "wb") as pipe:
        pipe.write(tarball([file("big", NOISE * 20)])[:4 * MIB])
        pipe.flush()
        status = Path(f"/proc/{job.pid}/status").read_text()
        job.kill()
    assert "Seccomp:\t2" in status and "NoNewPrivs:\t1" in status
    assert store.files() == before


def test_imports_at_once_all_succeed(store: Store, root: Path) -> None:
    jobs = [store.start(root, name) for name in "aabbcc"]
    images = [finish_job(job) for job in jobs]
    assert len({image["digest"] for image in images}) == 1
    assert read_image(store.path, images[0]) == read_folder(root)
    assert len(list(store.path.glob("blobs/*"))) == 3
