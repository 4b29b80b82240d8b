"""Looking after the store: verify, prune, the quota, and the digests that the node allows."""

import os
import random
import struct
from collections.abc import Callable
from pathlib import Path

from archives import docker_save, file, flip_byte, tarball
from harness import MIB, Node, read_line
from specs import digest_of, names_in, set_policy


def noise(seed: int, size: int = MIB) -> bytes:
    return tarball([file(str(seed), random.Random(seed).randbytes(size))])


def add(node: Node, name: str, *layers: bytes) -> list[Path]:
    """Gives its metadata and its layers."""
    node.ok("image", "import", "-", name, input=docker_save({name: layers}))
    return [Path(part["path"]) for part in node.json("image", "inspect", name)["files"]]


def rot(node: Node, path: Path) -> None:
    """Changes a byte as a failing disk would, with no trace in the file's status."""
    flip_byte(path)
    stamp, status = node.home / "images/stamps" / path.name, path.stat()
    stamp.write_bytes(stamp.read_bytes()[:-32] + struct.pack(
        "4q", *divmod(status.st_mtime_ns, 10**9), *divmod(status.st_ctime_ns, 10**9)))


def test_verify_finds_what_a_stamp_hides(build_copy: Path, make_node: Callable[..., Node]) -> None:
    node = make_node(build_copy)
    _, shared = add(node, "one", noise(1))
    metadata, _, _ = add(node, "two", noise(1), noise(2))
    assert node.ok("image", "verify").count(": ok\n") >= 5 and not node.records("image.damage")

    rot(node, shared)
    node.ctl("run", "one").refused("names no command")
    flip_byte(build_copy / "lib/sandboxd/init.cpio")
    node.ok("image", "verify", "busybox")
    result = node.ctl("image", "verify")
    assert result.status == 1 and "busybox: ok" in result.out
    assert all(f"{name}: DAMAGED" in result.out for name in ("one", "two", "init.cpio"))
    [init, layer] = node.records("image.damage")[0]["host"]["errors"]
    assert "init.cpio is damaged" in init and f"{shared} is damaged" in layer

    flip_byte(build_copy / "lib/sandboxd/init.cpio")
    node.ctl("run", "one").refused(f"{shared} is damaged")
    add(node, "one", noise(1))
    metadata.unlink()
    assert node.ctl("image", "verify", "one", "two").out == (
        f"one: ok\ntwo: DAMAGED\n  {metadata} is missing\n")
    node.ctl("image", "verify", "ghost").refused("no image ghost")


def test_a_changed_manifest_stops_the_launch(node: Node) -> None:
    manifest = node.home / "images/blobs" / f"{digest_of(node, 'busybox')[7:]}.json"
    manifest.write_text(manifest.read_text().replace('"config":{', '"config":{"User":"0"'))
    node.run("true").refused(f"{manifest} is damaged")
    assert manifest.name in node.records("refusal")[0]["host"]["error"]["message"]


def test_nothing_in_use_is_removed(node: Node, busybox_root: Path) -> None:
    root = node.spawn("tar", "-cC", busybox_root, ".").communicate()[0]
    parts = {name: add(node, name, root, noise(seed))
             for seed, name in enumerate(["stopped", "running", "unused"])}
    node.create("kept", image="stopped", script="true").wait()
    task = node.start("run", "-i", "running", "sh", "-c", "echo up; read a; wc -c </1")
    assert read_line(task) == "up\n"
    (node.home / "images/names/torn.json").write_text("{")

    assert node.json("image", "prune", "--json") == {"removed": ["torn"], "freed": 0}
    pruned = node.json("image", "prune", "--all", "--json")
    assert pruned["removed"] == ["busybox", "unused"] and pruned["freed"] > MIB
    node.ok("image", "rm", "stopped", "running")
    assert task.communicate(b"\n")[0] == f"{MIB}\n".encode()
    assert all(map(os.path.exists, parts["stopped"]))
    node.ok("rm", "kept")
    assert not names_in(node) and not list(node.home.glob("images/blobs/*"))


def test_the_quota(node: Node) -> None:
    node.ok("image", "rm", "busybox")
    set_policy(node, quota="2.5M")
    add(node, "one", noise(1))
    add(node, "two", noise(1), noise(2))
    before = set(node.home.glob("images/*/*"))
    for layer in noise(3), noise(3, 3 * MIB):
        node.ctl("image", "import", "-", "three", input=layer).refused("quota is 2.5", "prune")
    assert set(node.home.glob("images/*/*")) == before
    add(node, "two", noise(1), noise(3))
    assert 2 * MIB < node.api("GET", "/v1/images")[1]["size"] < 2.5 * MIB


def test_only_listed_digests_boot(node: Node) -> None:
    listed = digest_of(node, "busybox")
    set_policy(node, allowed=[listed])
    node.create("kept", script="true").wait()

    add(node, "busybox", noise(1))
    node.run("true").refused(f"does not allow the image {digest_of(node, 'busybox')}")
    set_policy(node, allowed=[])
    node.ctl("start", "kept").refused(listed, "node-policy.json")
    assert len(node.records("refusal")) == 2 and len(node.records("launch")) == 1
