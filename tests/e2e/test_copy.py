"""sandboxctl cp, to and from a real guest."""

import os
import random
import signal
from pathlib import Path

from folders import contents, fill
from harness import Box, Node, finish, wait_for


def test_a_folder_comes_back_as_it_went_in(box: Box, tmp_path: Path) -> None:
    source = fill(tmp_path / "source", {"a b/é\n": "text", "tool": "#!/bin/sh\necho ran"})
    (source / "large").write_bytes(random.Random(0).randbytes(3_000_000))
    (source / "empty").mkdir()
    (source / "link").symlink_to("tool")
    (source / "tool").chmod(0o750)
    os.utime(source / "tool", (1000, 1000))

    box.node.ok("cp", "source", f"{box.name}:/tmp", cwd=tmp_path)
    assert box.sh("/tmp/source/link").ok() == "ran\n"
    box.node.ok("cp", f"{box.name}:/tmp/source", "back", cwd=tmp_path)
    assert contents(tmp_path / "back") == contents(source)
    tool = (tmp_path / "back/tool").stat()
    assert (tool.st_mode & 0o7777, tool.st_mtime) == (0o750, 1000)


def test_where_a_copy_lands(box: Box, tmp_path: Path) -> None:
    fill(tmp_path, {"d/f": "new", "into/f": "old", "into/other": "other", "x:y": "colon"})
    for words in (["d", "box:/d"], ["./x:y", "box:/d/g"], ["box:/d/.", "into"],
                  ["box:/d", "into"], ["box:d/f", "into/renamed"]):
        box.node.ok("cp", *words, cwd=tmp_path)
    assert contents(tmp_path / "into") == {"f": "new", "g": "colon", "other": "other",
                                           "d/f": "new", "d/g": "colon", "renamed": "new"}


def test_what_comes_out_cannot_reach_beyond_the_destination(box: Box, tmp_path: Path) -> None:
    fill(tmp_path, {"outside/f": "mine", "into/kept": ""})
    (tmp_path / "into/way").symlink_to("../outside")
    box.sh("""mkdir -p /out/way /odd; echo theirs >/out/way/f; cd /odd; echo x >tool
        chmod 6755 tool; mkfifo fifo; ln -s /etc/passwd absolute; ln -s ../outside up""").ok()
    box.node.ctl("cp", "box:/out/.", tmp_path / "into")
    assert contents(tmp_path / "outside") == {"f": "mine"}

    copied = box.node.ctl("cp", "box:/odd", tmp_path)
    assert copied.status == 0 and copied.err.count("withheld") == 4
    assert contents(tmp_path / "odd") == {"tool": "x\n"}
    assert (tmp_path / "odd/tool").stat().st_mode & 0o7777 == 0o755


def test_a_link_named_as_the_destination_is_followed_only_to_a_folder(
        box: Box, tmp_path: Path) -> None:
    fill(tmp_path, {"file": "mine", "folder/kept": ""})
    for target in ("file", "missing", "folder"):
        (tmp_path / f"to-{target}").symlink_to(target)
    before = contents(tmp_path)
    for link in ("to-file", "to-missing"):
        box.node.ctl("cp", "box:/etc/hostname", tmp_path / link).refused(link, "is a link")
    box.node.ok("cp", "box:/etc/hostname", tmp_path / "to-folder")
    assert contents(tmp_path) == {**before, "folder/hostname": "box\n"}


def test_a_copy_that_fails_says_why_and_leaves_nothing(box: Box, tmp_path: Path) -> None:
    fill(tmp_path, {"f": "mine"})
    box.sh("mkdir /huge; echo a >/huge/a; truncate -s 1G /huge/sparse").ok()
    for words, said in [(["box:/missing", "x"], ["/missing", "no such file"]),
                        (["missing", "box:/tmp"], ["missing", "no such file"]),
                        (["f", "box:/no/such/"], ["/no/such"]),
                        (["box:/etc", "f"], ["f"]),
                        (["box:/etc/passwd", "no/such/f"], ["no/such"]),
                        (["--limit", "1M", "box:/huge", "x"], ["limit"]),
                        (["nobody:/etc", "x"], ["no sandbox named nobody"]),
                        (["box:/etc", "-"], ["standard", "exec"]),
                        (["f", "x"], ["NAME:PATH"]),
                        (["box:/a", "box:/b"], ["NAME:PATH"])]:
        box.node.ctl("cp", *words, cwd=tmp_path).refused(*said)
    assert contents(tmp_path) == {"f": "mine"}

    copier = box.node.start("cp", "box:/huge", tmp_path, start_new_session=True)
    wait_for(lambda: len(os.listdir(tmp_path)) > 1, "the copy to begin")
    os.killpg(copier.pid, signal.SIGINT)  # as a terminal does
    assert finish(copier).status == 128 + signal.SIGINT
    assert contents(tmp_path) == {"f": "mine"}


def test_copies_as_the_sandbox_s_user_onto_a_small_disk(shared_node: Node, tmp_path: Path) -> None:
    fill(tmp_path, {"project/old": "", "f": "text", "big": "x" * 20_000_000})
    box = shared_node.create("user", "-u", "nobody", "--disk", "16M",
                             "--workspace", tmp_path / "project")
    shared_node.ok("cp", tmp_path / "f", "user:new")
    shared_node.ctl("cp", tmp_path / "f", "user:/etc/").refused("permission denied")
    shared_node.ctl("cp", tmp_path / "big", "user:.").refused("no space left")
    assert box.sh("stat -c %U new; ls -A").ok() == "nobody\nnew\nold\n"
    shared_node.ok("stop", "user")
    shared_node.ctl("cp", "user:new", tmp_path).refused("not running")


def test_a_sealed_sandbox_refuses(shared_node: Node, tmp_path: Path) -> None:
    shared_node.create("sealed", "--sealed", script="sleep 600")
    shared_node.ctl("cp", "sealed:/etc/passwd", tmp_path).refused("sealed")
    assert contents(tmp_path) == {}
