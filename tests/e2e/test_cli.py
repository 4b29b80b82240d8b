"""What sandboxctl says to a newcomer: mistakes, images and the doctor."""

import re
from pathlib import Path

import pytest

from archives import file, tarball
from harness import Box, Node, finish


@pytest.mark.parametrize("program", ["sandboxctl", "sandboxd", "sandbox-runtime"])
def test_version(shared_node: Node, program: str) -> None:
    said = finish(shared_node.spawn(shared_node.build / "bin" / program, "--version")).ok()
    assert re.match(rf"{program} (version )?\d+\.\d+\.\d+\n", said)


@pytest.mark.parametrize("line, words", [
    ("rnu", "did you mean: sandboxctl run"),
    ("image improt", "did you mean: sandboxctl image import"),
    ("imgae ls", "did you mean: sandboxctl image ls"),
    ("pull alpine", "did you mean: sandboxctl image pull"),
    ("ps", "did you mean: sandboxctl ls"),
    ("image frobnicate", "see: sandboxctl image --help"),
    ("image list", "did you mean: sandboxctl image ls"),
    ("audit dev", "see: sandboxctl audit --help"),
    ("run -v .:/src busybox", "--mount SRC:DST"),
    ("create --network=host busybox", "--allow HOST"),
    ("run --env-file .env busybox", "--secret NAME@HOST"),
    ("create -d busybox", "returns at once"),
    ("run -p 80:web busybox", "--publish: "),
    ("grant ghost example.com", "with --allow"),
    ("grant ghost --allow pypi --for 10", "--for: "),
    ("kill ghost", "stop -t 0s"),
    ("wait ghost", "attach --no-stdin"),
    ("completion fish", "bash or zsh"),
    ("run", "IMAGE"),
    ("run --memroy 1G busybox", "--memory?"),
    ("run --memory", "needs a value"),
    ("run --memory lots busybox true", "lots"),
    ("run --memory 8M busybox true", "memory"),
    ("run --memory 99999999999999999999G busybox true", "not a size"),
    ("run --memory 1000T busybox true", "memory"),
    ("run --cpus 0 busybox true", "more than zero"),
    ("run --cpus -1 busybox true", "not a number of CPUs"),
    ("run --disk 1K busybox true", "disk"),
    ("run --timeout soon busybox true", "soon"),
    ("run --name ../up busybox true", "not a valid name"),
    ("run -w relative busybox true", "absolute"),
    ("run -u : busybox true", "USER"),
    ("run -e NOT_SET_HERE busybox true", "NOT_SET_HERE"),
    ("run busybox", "no command"),
    ("exec ghost true", "no sandbox named ghost"),
    ("inspect ghost", "no sandbox named ghost"),
    ("logs ghost", "no sandbox named ghost"),
    ("rm ghost", "no sandbox named ghost"),
    ("audit show ghost", "no sandbox named ghost"),
    ("ls extra", "extra"),
    ("run 0123456789ab true", "a whole digest"),
    ("image rm ghost", "no image ghost"),
    ("image import /no/such x", "/no/such"),
    ("setup --qemu /no/such", "/no/such"),
])
def test_mistake(shared_node: Node, line: str, words: str) -> None:
    result = shared_node.ctl(*line.split())
    result.refused(words)
    assert result.out == ""


def test_errors_quote_control_characters(shared_node: Node) -> None:
    assert "\x1b" not in shared_node.ctl("inspect", "a\x1b[2J\nb").refused("no sandbox")


def test_the_daemon_says_that_it_is_not_the_runtime(shared_node: Node) -> None:
    daemon = shared_node.spawn(shared_node.build / "bin/sandboxd", "create", "--bundle", ".", "id")
    finish(daemon).refused('"create"', "sandbox-runtime", status=1)


def test_hints_about_a_sandbox(box: Box) -> None:
    assert "rm -f" not in box.node.ctl("run", "--name", "box", "busybox", "true").refused("rm box")
    box.node.ctl("exec", "box", "-it", "sh").refused("options go before", status=127)
    assert box.node.ok("ls", "-aq") == "box\n"


def test_granting_prints_json(box: Box) -> None:
    [grant] = box.node.json("grant", "box", "-p", "80", "--json")
    assert grant["port"] == 80 and grant["host_port"] > 0
    box.node.ok("revoke", "box", "-p", "80")


def test_several_sandboxes_and_short_ids(node: Node) -> None:
    one, two = "0123456789ab" + "c" * 52, "0123456789ab" + "d" * 52
    node.create(one)
    for listing in (["ls"], ["stats"], ["audit", "show", one[:12]]):
        assert f"{one[:12]} " in node.ok(*listing) and one not in node.ok(*listing)
    assert node.ok("ls", "-q") == f"{one}\n" and node.json("inspect", one[:12])["name"] == one
    assert one in node.ok("report", "--text", one[:12])
    node.ctl("inspect", one[:11]).refused("no sandbox")
    node.create(two)
    node.ctl("rm", "-f", one[:12]).refused("no sandbox")

    node.ctl("stop", "-t", "0s", one[:13], "ghost", two).refused("ghost")
    assert node.ok("ls", "-q", "--status", "running") == ""
    node.ctl("grant", two, "--allow", "pypi").refused("not running", "start it first")
    node.ctl("exec", two, "true").refused("not running", "sandboxctl start")
    node.ok("start", one, two[:13])
    assert node.ok("ls", "-q", "--status", "running").split() == [one, two]
    assert sorted(node.ok("rm", "-af").split()) == [one, two]


def test_images(node: Node, tmp_path: Path) -> None:
    data = tarball([file("a", b"contents")])
    (tmp_path / "root.tar").write_bytes(data)
    by_name = node.ok("image", "import", "root.tar", "one", cwd=tmp_path).split()[1]
    assert node.ok("image", "import", "-", "two", input=data).split()[1] == by_name
    assert by_name[7:19] in node.ok("image", "ls")
    node.ok("image", "rm", "one", "busybox")
    assert [image["digest"] for image in node.json("image", "ls", "--json")] == [by_name]
    node.ok("image", "rm", "two")
    assert list(node.home.glob("images/blobs/*")) == []


def test_doctor(node: Node, tmp_path: Path) -> None:
    node.ok("setup", "--backend", "qemu")
    assert "qemu" in node.ok("doctor").lower()
    (tmp_path / "qemu").touch(0o755)
    node.ok("setup", "--qemu", tmp_path / "qemu")
    (tmp_path / "qemu").unlink()
    result = node.ctl("doctor")
    assert result.status != 0 and "setup --qemu" in result.out


@pytest.mark.parametrize("name, good, bad, hint", [
    ("node-policy.json", '{"engines": {}}', '{"engine": {}}', '"engines"'),
    ("audit.json", '{"max_size": "1G"}', '{"max_sise": "1G"}', '"max_size"')])
def test_doctor_reads_the_settings(shared_node: Node, name: str, good: str, bad: str,
                                   hint: str) -> None:
    path = shared_node.home / name
    path.write_text(bad)
    result = shared_node.ctl("doctor")
    path.write_text(good)
    shared_node.ok("doctor")
    path.unlink()
    assert result.status == 1 and re.search(f"^fail .*{name}.*\n.*{hint}", result.out, re.M)


def test_home_that_others_can_write_to(node: Node) -> None:
    node.ok("shutdown")
    node.home.chmod(0o777)
    result = node.ctl("ls")
    node.home.chmod(0o700)
    result.refused(str(node.home), "everyone may write")


def test_shutdown_starts_no_daemon(node: Node) -> None:
    for _ in range(2):
        node.ok("shutdown")
    assert not node.socket.exists()
