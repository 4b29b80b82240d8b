"""What is declared to last: named volumes, and a sandbox that is stopped and started."""

from pathlib import Path

from archives import Json
from folders import fill
from harness import MIB, Node
from killing import kill


def volumes(node: Node) -> dict[str, Json]:
    return {volume["name"]: volume for volume in node.json("volume", "ls", "--json")}


def test_a_volume_outlives_its_sandboxes_and_nothing_else_does(node: Node) -> None:
    first = node.run("ls -A /a /a/b; echo one >/a/f; echo two >/a/b/f; echo no >/tmp/f",
                     "--volume", "inner:/a/b", "--volume", "outer:/a", "--disk", "32M")
    assert first.ok() == "/a:\nb\n\n/a/b:\n"
    node.ok("shutdown")
    second = node.run("cat /x/f /y/f /tmp/f; cat /dev/zero >/x/big",
                      "--volume", "outer:/x", "--volume", "inner:/y")
    assert second.out == "one\ntwo\n" and "No space left" in second.err
    assert (volumes(node)["outer"]["size"], volumes(node)["outer"]["in_use"]) == (32 * MIB, False)

    node.ok("volume", "rm", "outer", "inner")
    assert not list((node.home / "volumes").iterdir())
    assert node.run("ls -A /x; touch /x/f", "--volume", "outer:/x", "-u", "nobody").ok() == ""


def test_a_volume_serves_one_sandbox_at_a_time(node: Node) -> None:
    box = node.create("first", "--volume", "data:/data")
    box.sh("echo kept >/data/f").ok()
    node.ok("shutdown")
    assert volumes(node)["data"]["in_use"]
    node.run("true", "--volume", "data:/data").refused("data", "in use")
    node.ctl("volume", "rm", "data").refused("data", "first")

    kill(box.inspect()["vmm_pid"])
    box.wait()
    node.ctl("volume", "rm", "data").refused("data", "sandboxctl rm first")
    assert node.create("second", "--volume", "data:/d").sh("cat /d/f").ok() == "kept\n"
    node.ctl("start", "first").refused("data", "in use")
    node.ok("rm", "-f", "first", "second")
    node.ok("volume", "rm", "data")


def test_bad_volumes_are_refused(node: Node) -> None:
    node.run("true", "--volume", "./folder:/v").refused("mount")
    node.run("true", "--volume", "v:/a", "--volume", "v:/b").refused("v")
    node.run("true", *(f"--volume=v{n}:/v{n}" for n in range(5))).refused("4")
    node.ctl("volume", "rm", "missing").refused("no volume named missing")
    node.ctl("volume", "rm", "../audit").refused("../audit")
    assert volumes(node) == {}


def test_start_brings_back_the_files_and_the_image_that_it_had(node: Node, tmp_path: Path) -> None:
    box = node.create("dev", "-e", "A=1",
                      script="echo run >>/runs; trap 'echo stop >>/runs; exit' TERM; "
                             "touch /dev/shm/ready; sleep 600 & wait")
    ready = "until [ -e /dev/shm/ready ]; do sleep 0.1; done"
    box.sh(f"{ready}; rm /bin/yes; touch /dev/shm/memory").ok()
    image = box.inspect()["digests"]["image"]
    for _ in range(2):
        node.ok("stop", "dev")
    box.sh("true").refused("not running")

    node.ok("image", "import", fill(tmp_path, {"other": ""}), "busybox")
    node.ok("image", "rm", "busybox")
    node.ok("shutdown")
    for _ in range(2):
        node.ok("start", "dev")
    assert box.sh(f"{ready}; cat /runs; echo $A; ls /dev/shm /bin/yes /other").out == (
        "run\nstop\nrun\n1\n/dev/shm:\nready\n")
    assert box.inspect()["digests"]["image"] == image
