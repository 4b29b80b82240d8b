"""Builds tarballs, OCI layouts and `docker save` archives, and reads what is made of them."""

import gzip
import hashlib
import io
import json
import os
import stat
import struct
import subprocess
import tarfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

Json = dict[str, Any]
Entry = tuple[tarfile.TarInfo, bytes]

BUILD = Path(os.environ.get("SANDBOXD_BUILD", Path(__file__).parents[2] / "build"))
PROGRAM = BUILD / "lib/sandboxd/sandbox-image"
OCI = "application/vnd.oci.image"
BLOCK = 4096


def entry(path: str, kind: bytes, data: bytes = b"", xattrs: Mapping[str, bytes] | None = None,
          **fields: Any) -> Entry:
    """`fields` are those of a TarInfo, such as mode, uid and mtime."""
    info = tarfile.TarInfo(path)
    info.type, info.size = kind, len(data)
    info.pax_headers = {f"SCHILY.xattr.{name}": os.fsdecode(value)
                        for name, value in (xattrs or {}).items()}
    for name, value in fields.items():
        setattr(info, name, value)
    return info, data


def file(path: str, data: bytes = b"", **fields: Any) -> Entry:
    return entry(path, tarfile.REGTYPE, data, **fields)


def folder(path: str, mode: int = 0o755, **fields: Any) -> Entry:
    return entry(path, tarfile.DIRTYPE, mode=mode, **fields)


def symlink(path: str, target: str) -> Entry:
    return entry(path, tarfile.SYMTYPE, linkname=target)


def hardlink(path: str, target: str) -> Entry:
    return entry(path, tarfile.LNKTYPE, linkname=target)


def whiteout(path: str) -> Entry:
    return file(os.path.join(os.path.dirname(path), ".wh." + os.path.basename(path)))


def opaque(path: str) -> Entry:
    return file(os.path.join(path, ".wh..wh..opq"))


def tarball(entries: Iterable[Entry]) -> bytes:
    out = io.BytesIO()
    with tarfile.open(fileobj=out, mode="w", format=tarfile.PAX_FORMAT) as archive:
        for info, data in entries:
            archive.addfile(info, io.BytesIO(data))
    return out.getvalue()


def digest(data: bytes) -> str:
    return "sha256:" + hashlib.sha256(data).hexdigest()


def image_config(layers: Sequence[bytes], config: Json | None = None, **fields: Any) -> bytes:
    rootfs = {"type": "layers", "diff_ids": [digest(layer) for layer in layers]}
    return json.dumps({"os": "linux", "architecture": "amd64", "config": config,
                       "rootfs": rootfs, **fields}).encode()


class Layout:
    """An OCI layout. Its methods return descriptors, and `tag` lists one in index.json."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.tagged: list[Json] = []
        (path / "blobs/sha256").mkdir(parents=True)
        (path / "oci-layout").write_text('{"imageLayoutVersion": "1.0.0"}')

    def blob_path(self, data: bytes) -> Path:
        return self.path / "blobs" / digest(data).replace(":", "/")

    def blob(self, kind: str, data: bytes) -> Json:
        self.blob_path(data).write_bytes(data)
        return {"mediaType": f"{OCI}.{kind}", "digest": digest(data), "size": len(data)}

    def document(self, kind: str, **fields: Any) -> Json:
        return self.blob(kind, json.dumps({"schemaVersion": 2, **fields}).encode())

    def image(self, layers: Sequence[bytes], config: Json | None = None, compress: bool = True,
              **fields: Any) -> Json:
        blobs = [self.blob("layer.v1.tar+gzip", gzip.compress(layer, 1, mtime=0)) if compress
                 else self.blob("layer.v1.tar", layer) for layer in layers]
        settings = self.blob("config.v1+json", image_config(layers, config, **fields))
        return self.document("manifest.v1+json", config=settings, layers=blobs)

    def index(self, images: Mapping[str, Json]) -> Json:
        """`images` is keyed by architecture."""
        return self.document("index.v1+json", manifests=[
            {**image, "platform": {"os": "linux", "architecture": architecture}}
            for architecture, image in images.items()])

    def tag(self, name: str, descriptor: Json) -> None:
        self.tagged.append(
            {**descriptor, "annotations": {"org.opencontainers.image.ref.name": name}})
        (self.path / "index.json").write_text(
            json.dumps({"schemaVersion": 2, "manifests": self.tagged}))


def oci_layout(path: Path, layers: Sequence[bytes], config: Json | None = None,
               **fields: Any) -> Path:
    """A layout of one image, with the tag "latest"."""
    layout = Layout(path)
    layout.tag("latest", layout.image(layers, config, **fields))
    return path


def docker_save(images: Mapping[str, Sequence[bytes]], config: Json | None = None,
                legacy: bool = False) -> bytes:
    """`images` maps names to layers. `legacy` gives the form from before Docker 25."""
    members: list[Entry] = []
    first: dict[bytes, str] = {}

    def add(data: bytes, legacy_path: str) -> str:
        path = legacy_path if legacy else "blobs/" + digest(data).replace(":", "/")
        if data not in first:
            first[data] = path
            members.append(file(path, data))
        elif first[data] != path:
            members.append(symlink(path, "../" + first[data]))
        return path

    manifest = []
    for name, layers in images.items():
        settings = image_config(layers, config)
        manifest.append({
            "Config": add(settings, digest(settings)[7:] + ".json"), "RepoTags": [name],
            "Layers": [add(layer, f"{len(members):064x}/layer.tar") for layer in layers]})
    members += [file("manifest.json", json.dumps(manifest).encode()), file("repositories", b"{}")]
    if not legacy:
        members.append(file("oci-layout", b'{"imageLayoutVersion": "1.0.0"}'))
    return tarball(members)


def start_job(verb: str, request: Json, wrapper: Sequence[str] = (),
              **options: Any) -> "subprocess.Popen[bytes]":
    """Starts `sandbox-image`, under the command `wrapper`; `options` are those of Popen."""
    reader, writer = os.pipe()
    with open(writer, "w") as pipe:
        json.dump(request, pipe, default=str)
    with open(reader, "rb") as stdin:
        return subprocess.Popen([*wrapper, str(PROGRAM), verb], stdin=stdin,
                                stdout=subprocess.PIPE, **options)


def finish_job(job: "subprocess.Popen[bytes]", expect: str = "result") -> Json:
    """Gives the job's "result" or its "error", whichever is expected."""
    output, _ = job.communicate(timeout=120)
    assert job.returncode == (expect == "error"), output[-2000:]
    answer: Json = json.loads(output.splitlines()[-1])[expect]
    return answer


def flip_byte(path: Path) -> None:
    """Keeps the size and the time of modification."""
    before = path.stat()
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.chmod(0o644)
    path.write_bytes(data)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def extents(store: Path, image: Json) -> list[Path]:
    manifest = json.loads((store / "blobs" / f"{image['digest'][7:]}.json").read_bytes())
    return [store / "blobs" / f"{extent['digest'][7:]}.{'layer' if i else 'erofs'}"
            for i, extent in enumerate(manifest["extents"])]


@dataclass
class Node:
    mode: int
    uid: int
    gid: int
    mtime_ns: int
    data: bytes  # a file's contents or a link's target
    device: int = field(default=0, compare=False)
    links: int = field(default=0, compare=False)
    number: int = field(default=0, compare=False)
    xattrs: dict[str, bytes] = field(default_factory=dict, compare=False)


def read_folder(top: Path) -> dict[str, Node]:
    nodes = {}
    for path in top.rglob("*"):
        status = path.lstat()
        data = (os.fsencode(os.readlink(path)) if path.is_symlink()
                else path.read_bytes() if path.is_file() else b"")
        nodes[str(path.relative_to(top))] = Node(
            status.st_mode, status.st_uid, status.st_gid, status.st_mtime_ns, data)
    return nodes


def read_inode(disk: bytes, number: int) -> Node:
    prefixes = {1: "user.", 2: "system.posix_acl_access", 3: "system.posix_acl_default",
                4: "trusted.", 6: "security."}
    form, words, mode, size, where, uid, gid, seconds, nanoseconds, links = struct.unpack_from(
        "<HHH2xQI4xIIqII", disk, number * 32)
    node = Node(mode, uid, gid, seconds * 10**9 + nanoseconds, b"", where, links, number)
    at = number * 32 + 64 + (12 if words else 0)
    end = at + max(words - 1, 0) * 4
    while at < end:
        length, prefix, value_size = struct.unpack_from("<BBH", disk, at)
        name, value = at + 4, at + 4 + length
        node.xattrs[prefixes[prefix] + disk[name:value].decode()] = disk[value:value + value_size]
        at = (value + value_size + 3) & ~3
    if form >> 1 == 4:
        chunk = BLOCK << where
        node.data = b"".join(bytes(chunk) if block < 0 else disk[block * BLOCK:][:chunk] for block
                             in struct.unpack_from(f"<{-(-size // chunk)}i", disk, end))[:size]
    else:
        tail = size % BLOCK if form >> 1 == 2 else 0
        node.data = disk[where * BLOCK:where * BLOCK + size - tail] + disk[end:end + tail]
    return node


def check_disk(store: Path, image: Json, *options: str) -> bytes:
    """Lays an image's extents end to end, and has fsck.erofs check them."""
    parts = [path.read_bytes() for path in extents(store, image)]
    assert all(part and len(part) % BLOCK == 0 for part in parts)
    with open(os.memfd_create("disk"), "wb") as copy:
        copy.writelines(parts)
        copy.flush()
        fsck = subprocess.run(["fsck.erofs", *options, f"/proc/{os.getpid()}/fd/{copy.fileno()}"],
                              capture_output=True, check=True)
    assert b"<E>" not in fsck.stderr, fsck.stderr
    return b"".join(parts)


def read_image(store: Path, image: Json) -> dict[str, Node]:
    """Every path in an image. fsck.erofs 1.5 extracts neither holes nor attributes."""
    disk = check_disk(store, image)
    nodes = {}
    pending = [("", struct.unpack_from("<H", disk, 1024 + 14)[0])]
    while pending:
        path, number = pending.pop()
        node = nodes[path] = read_inode(disk, number)
        if not stat.S_ISDIR(node.mode):
            continue
        names = []
        for start in range(0, len(node.data), BLOCK):
            block = node.data[start:start + BLOCK].rstrip(b"\0")
            rows = list(struct.iter_unpack("<QH2x", block[:struct.unpack_from("<8xH", block)[0]]))
            for (child, offset), (_, end) in zip(rows, rows[1:] + [(0, len(block))]):
                names.append(block[offset:end])
                if names[-1] not in (b".", b".."):
                    pending.append((os.path.join(path, os.fsdecode(names[-1])), child))
        assert names == sorted(set(names)), "the kernel looks names up by bisection"
        node.data = b""
    del nodes[""]
    return nodes
