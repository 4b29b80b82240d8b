"""The audit log: what it holds, what `audit verify` finds, and that nothing starts without it."""

import hashlib
import json
import resource
from collections.abc import Callable

import pytest

from harness import Node

Lines = list[bytes]


def fill_log(node: Node) -> Lines:
    """Refusals are records that cost no boot."""
    for number in range(4):
        node.ctl("run", "--name", f"big{number}", "--memory", "900G", "busybox", "true").refused()
    lines = node.log.read_bytes().splitlines(keepends=True)
    assert len(lines) >= 4
    node.ok("audit", "verify")
    return lines


def rehash(line: bytes) -> bytes:
    body = line.rpartition(b',"hash":')[0]
    return b'%s,"hash":"%s"}\n' % (body, hashlib.sha256(body).hexdigest().encode())


def test_a_sandbox_on_record(node: Node) -> None:
    box = node.create("dev", "-e", "TOKEN=hunter2")
    facts = box.inspect()
    box.sh("exit 3")
    node.ok("rm", "-f", "dev")
    node.run("exit 4", "--name", "task")

    kinds = [record["kind"] for record in node.records(name="dev")]
    assert kinds[:2] == ["launch", "exec"] and kinds[-2:] == ["exit", "remove"]
    launch = node.records("launch", "dev")[0]["host"]
    assert (launch["digests"], launch["emulated"]) == (facts["digests"], facts["emulated"])
    kernel = hashlib.sha256((node.build / "lib/sandboxd/vmlinux").read_bytes()).hexdigest()
    assert launch["digests"]["kernel"] == f"sha256:{kernel}"
    assert "TOKEN" in launch["variables"] and b"hunter2" not in node.log.read_bytes()

    [killed], [exited] = node.records("exit", "dev"), node.records("exit", "task")
    assert killed["host"]["cause"] == "killed" and "guest" not in killed
    assert exited["guest"]["code"] == 4 and "code" not in exited["host"]
    story = node.ok("audit", "show", "task")
    assert "exit 4" in story and "as the guest reports" in story and " dev " not in story


def test_spec_digest_covers_the_plan_and_not_the_name(node: Node) -> None:
    for name, script in (("a", "true"), ("b", "true"), ("c", ":")):
        node.run(script, "--name", name).ok()
    a, b, c = (record["host"]["digests"]["spec"] for record in node.records("launch"))
    assert a == b != c


def test_chain_can_be_checked_without_sandboxd(node: Node) -> None:
    fill_log(node)
    node.ok("shutdown")
    head = "0" * 64
    for number, line in enumerate(fill_log(node), 1):
        record = json.loads(line)
        assert (record["seq"], record["prev"], line) == (number, head, rehash(line))
        head = record["hash"]
    assert node.json("audit", "verify", "--json")["head"] == head


def edit(lines: Lines, at: int, then: Callable[[bytes], bytes] = bytes) -> Lines:
    edited = list(lines)
    edited[at] = then(lines[at].replace(b'"time":"2', b'"time":"1'))
    return edited


TAMPERING: dict[str, tuple[Callable[[Lines], Lines], str]] = {
    "edited": (lambda lines: edit(lines, 1), "line 2"),
    "edited-and-rehashed": (lambda lines: edit(lines, 1, rehash), "line 3"),
    "first-removed": (lambda lines: lines[1:], "line 1"),
    "removed": (lambda lines: lines[:1] + lines[2:], "line 2"),
    "repeated": (lambda lines: lines[:2] + lines[1:], "line 3"),
    "reordered": (lambda lines: [lines[0], lines[2], lines[1], *lines[3:]], "line 2"),
    "last-rehashed": (lambda lines: edit(lines, -1, rehash), "cut or replaced"),
    "cut": (lambda lines: lines[:-1], "cut"),
    "cut-within-a-record": (lambda lines: [lines[0], lines[1][:50]], "line 2"),
    "emptied": (lambda lines: [], "cut"),
}


@pytest.mark.parametrize("name", TAMPERING)
def test_verify_finds_tampering(node: Node, name: str) -> None:
    tamper, words = TAMPERING[name]
    node.log.write_bytes(b"".join(tamper(fill_log(node))))
    node.ctl("audit", "verify").refused(node.log.name, words, status=1)
    if name in ("edited", "removed", "reordered"):
        node.ok("shutdown")
        node.ctl("audit", "verify").refused(words, status=1)


def test_unfinished_record_is_repaired_on_record(node: Node) -> None:
    lines = fill_log(node)
    node.ok("shutdown")
    node.log.write_bytes(b"".join(lines) + lines[0][:30])
    fill_log(node)
    assert node.records("log.repair")[0]["host"]["unfinished_bytes"] == 30


def test_no_launch_after_a_damaged_record(node: Node) -> None:
    lines = fill_log(node)
    node.ok("shutdown")
    node.log.write_bytes(b"".join(edit(lines, -1)))
    result = node.run("echo ran")
    result.refused(node.log.name, "damaged")
    assert result.out == ""
    node.log.write_bytes(b"".join(lines))
    node.ok("shutdown")


def test_no_new_reach_while_the_log_cannot_be_written(node: Node) -> None:
    box = node.create("dev")
    # A limit on file size that only the log has reached.
    node.ok("shutdown")
    lines = node.log.read_bytes()
    limit = 128 << 20
    with node.log.open("r+b") as log:
        log.seek(limit)
        log.write(b"\n" + lines)
    daemon = node.daemon_pid()
    resource.prlimit(daemon, resource.RLIMIT_FSIZE, (limit, resource.RLIM_INFINITY))

    for task in (box.sh("echo ran"), node.run("echo ran", "--disk", "64M")):
        task.refused("audit log")
        assert task.out == ""
    node.ok("rm", "-f", "dev")
    assert node.daemon_pid() == daemon and node.names() == []

    node.ok("shutdown")
    node.log.write_bytes(lines)
    node.run("true").ok()
    assert [record["kind"] for record in node.records(name="dev")] == ["launch", "exit", "remove"]
    node.ok("audit", "verify")
