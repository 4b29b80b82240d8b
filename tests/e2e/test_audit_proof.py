"""What `audit verify` finds, on the node and away from it, through rotation and retention."""

import hashlib
import json
import os
import shutil
import subprocess
from collections.abc import Callable
from pathlib import Path

import pytest

from auditing import add_records, configure, save, shown
from harness import Node, Result, Word, wait_for

Lines = list[bytes]
DAY = 86400


def fill_log(node: Node) -> Lines:
    add_records(node, *["exec"] * 4)
    node.ok("audit", "verify")
    return node.log.read_bytes().splitlines(keepends=True)


def rehash(line: bytes) -> bytes:
    body = line.rpartition(b',"hash":')[0]
    return b'%s,"hash":"%s"}\n' % (body, hashlib.sha256(body).hexdigest().encode())


def verify_elsewhere(node: Node, key: Path, *words: Word, input: bytes | None = None) -> Result:
    """As a user with no state, who must still have none afterwards."""
    home = key.with_name("elsewhere")
    result = node.ctl("audit", "verify", "--key", key.name, *words, input=input, cwd=key.parent,
                      env={"SANDBOXD_HOME": str(home)})
    assert not home.exists()
    return result


def test_format_can_be_checked_without_sandboxd(node: Node, tmp_path: Path) -> None:
    fill_log(node)
    fill_log(node)
    *records, head = node.ok("audit", "export").encode().splitlines(keepends=True)
    last = "0" * 64
    for number, line in enumerate(records, 1):
        record = json.loads(line)
        assert (record["seq"], record["prev"], line) == (number, last, rehash(line))
        last = record["hash"]
    assert node.json("audit", "verify", "--json")["head"] == last == json.loads(head)["hash"]

    (tmp_path / "text").write_bytes(head.partition(b',"signature":')[0])
    (tmp_path / "signature").write_bytes(bytes.fromhex(json.loads(head)["signature"]))
    save(node, tmp_path / "key", "key")
    subprocess.run("openssl pkeyutl -verify -rawin -pubin -inkey key -in text -sigfile signature",
                   shell=True, cwd=tmp_path, check=True)


def test_operators_own_key(node: Node) -> None:
    fill_log(node)
    node.ok("shutdown")
    private = node.home / "audit.key"
    assert private.stat().st_mode & 0o777 == 0o600
    subprocess.run(["openssl", "genpkey", "-algorithm", "ed25519", "-out", private], check=True)
    node.ctl("audit", "verify").refused("another key", status=1)
    node.ctl("audit", "head").refused("another key", "head.json")

    node.ok("shutdown")
    (node.home / "audit/head.json").unlink()
    node.ok("audit", "verify")
    assert node.ok("audit", "key") == subprocess.check_output(
        ["openssl", "pkey", "-pubout", "-in", private], text=True)


def edit(lines: Lines, at: int, then: Callable[[bytes], bytes] = bytes) -> Lines:
    edited = list(lines)
    edited[at] = then(lines[at].replace(b'"time":"2', b'"time":"1'))
    return edited


TAMPERING: dict[str, tuple[Callable[[Lines], Lines], str]] = {
    "edited": (lambda lines: edit(lines, 1), "line 2"),
    "edited-and-rehashed": (lambda lines: edit(lines, 1, rehash), "line 3"),
    "first-removed": (lambda lines: lines[1:], "removed from the start"),
    "removed": (lambda lines: lines[:1] + lines[2:], "line 2"),
    "repeated": (lambda lines: lines[:2] + lines[1:], "line 3"),
    "reordered": (lambda lines: [lines[0], lines[2], lines[1], *lines[3:]], "line 2"),
    "last-rehashed": (lambda lines: edit(lines, -1, rehash), "rewritten"),
    "cut": (lambda lines: lines[:-1], "record 3"),
    "cut-within-a-record": (lambda lines: [lines[0], lines[1][:50]], "line 2"),
    "emptied": (lambda lines: [], "cut"),
}


@pytest.mark.parametrize("name", TAMPERING)
def test_verify_finds_tampering(node: Node, tmp_path: Path, name: str) -> None:
    tamper, words = TAMPERING[name]
    tampered = b"".join(tamper(fill_log(node)))
    key, head = save(node, tmp_path / "key", "key"), save(node, tmp_path / "head", "head")
    verify_elsewhere(node, key, "--head", head, "-", input=tampered).refused(words, status=1)

    node.log.write_bytes(tampered)
    node.ctl("audit", "verify").refused(words, status=1)
    node.ok("shutdown")
    verify_elsewhere(node, key, node.log.parent).refused(words, status=1)
    node.ctl("audit", "verify").refused(words, status=1)


def test_cut_with_an_earlier_head_put_back(node: Node, tmp_path: Path) -> None:
    fill_log(node)
    node.ok("shutdown")
    shutil.copytree(node.log.parent, tmp_path / "earlier")
    fill_log(node)
    key, head = save(node, tmp_path / "key", "key"), save(node, tmp_path / "head", "head")
    node.ok("audit", "verify", "--head", head, "--key", key)
    node.ok("shutdown")
    shutil.copytree(tmp_path / "earlier", node.log.parent, dirs_exist_ok=True)

    assert "4 records" in verify_elsewhere(node, key, "earlier").ok()
    verify_elsewhere(node, key, "--head", head, "earlier").refused("cut", "record 8", status=1)
    node.ctl("audit", "verify", "--head", head).refused("cut", "record 8", status=1)
    fill_log(node)
    node.ctl("audit", "verify", "--head", head).refused("rewritten", status=1)


def test_exports_verify_alone_and_joined(node: Node, tmp_path: Path) -> None:
    key = save(node, tmp_path / "key", "key")
    empty = node.ok("audit", "export")
    add_records(node, "exec", "exec", happened="2020-01-01T00:00:00")
    first = node.ok("audit", "export")
    add_records(node, "exec", "exec", "exec")
    second = node.ok("audit", "export", "--after", "2")
    assert second.splitlines()[:-1] == node.ok("audit", "export", "--since", "1h").splitlines()[:-1]
    nothing = node.ok("audit", "export", "--after", "5")

    for text, verdict in ((empty, "0 records,"), (second, "3 records from number 3"),
                          (nothing, "0 records from"), (empty + first + second, "5 records,")):
        assert verdict in verify_elsewhere(node, key, "-", input=text.encode()).ok()
    verify_elsewhere(node, key, "-", input=(second + first).encode()).refused("line 5", status=1)


def test_bad_evidence(node: Node, tmp_path: Path) -> None:
    fill_log(node)
    key, log = save(node, tmp_path / "key", "key"), save(node, tmp_path / "log", "export")
    head = json.loads(node.ok("audit", "head"))
    node.ctl("audit", "verify", log).refused("--key")
    verify_elsewhere(node, log, log).refused("Ed25519 public key")
    verify_elsewhere(node, key, "nowhere").refused("nowhere")
    verify_elsewhere(node, key, tmp_path).refused("no audit log")
    verify_elsewhere(node, key, "-", input=b"").refused("no signed head", status=1)
    verify_elsewhere(node, key, "-", input=log.read_bytes().replace(b"\n", b"\r\n")).refused(
        "CR LF", status=1)

    (tmp_path / "head").write_text(json.dumps(head, indent=2, sort_keys=True), "utf-16")
    verify_elsewhere(node, key, "--head", "head", log).ok()
    (tmp_path / "head").write_text(json.dumps({**head, "first": 2}))
    verify_elsewhere(node, key, "--head", "head", log).refused("signature", status=1)


def test_unfinished_record_is_repaired_on_record(node: Node) -> None:
    lines = fill_log(node)
    node.ok("shutdown")
    node.log.write_bytes(b"".join(lines) + lines[0][:30])
    fill_log(node)
    assert node.records("log.repair")[0]["host"] == {"unfinished_bytes": 30}


def test_no_launch_after_a_cut_until_it_is_accepted(node: Node) -> None:
    lines = fill_log(node)
    node.ok("shutdown")
    node.log.write_bytes(b"".join(lines[:-1]))
    result = node.run("echo ran")
    result.refused("damaged", "record 4", "head.json")
    assert result.out == "" and node.json("audit", "head")["seq"] == 4

    (node.home / "audit/head.json").unlink()
    node.ok("shutdown")
    assert "head was missing" in node.ok("audit", "show", "--after", "3")
    node.ok("audit", "verify")


def test_file_that_is_moved_while_in_use(node: Node) -> None:
    fill_log(node)
    moved = node.log.rename(node.log.with_suffix(".1"))
    node.run("true").refused(node.log.name, "moved")
    moved.rename(node.log)
    node.ctl("run", "--memory", "900G", "busybox", "true").refused("memory")
    assert len(node.records("refusal")) == 2
    node.ok("audit", "verify")


def fill_files(node: Node, count: int) -> list[Path]:
    """With one record of 5 KB in each."""
    configure(node, rotate_size="4K")
    for _ in range(count):
        add_records(node, "exec", host={"text": "x" * 5000})
    node.ok("shutdown")
    return sorted(node.home.glob("audit/*.jsonl"))


def test_rotation(node: Node, tmp_path: Path) -> None:
    files = fill_files(node, 4)
    assert [path.name for path in files] == [f"{number:012}.jsonl" for number in (1, 2, 3, 4)]
    assert shown(node, "--after", "1") == [2, 3, 4]
    key = save(node, tmp_path / "key", "key")
    assert "4 records" in verify_elsewhere(node, key, node.log.parent).ok()
    for path in files:
        path.rename(tmp_path / "aside")
        node.ctl("audit", "verify").refused(status=1)
        verify_elsewhere(node, key, node.log.parent).refused(status=1)
        (tmp_path / "aside").rename(path)


@pytest.mark.parametrize("settings, reason", [({"max_size": "4K"}, "max_size"),
                                              ({"max_age": "90d"}, "max_age")])
def test_retention(node: Node, tmp_path: Path, settings: dict[str, str], reason: str) -> None:
    """However small `max_size` is, the two files that are younger than `min_age` stay."""
    files = fill_files(node, 4)
    key, head = save(node, tmp_path / "key", "key"), save(node, tmp_path / "head", "head")
    for path in files[:2]:
        os.utime(path, (0, path.stat().st_mtime - 91 * DAY))
    configure(node, **settings)
    node.names()
    wait_for(lambda: not files[1].exists(), "old files to go")

    assert shown(node) == [3, 4, 5] and not files[0].exists()
    pruned = node.records("log.prune")[0]["host"]
    assert (pruned["from"], pruned["through"], pruned["reason"]) == (1, 2, reason)
    assert "3 records from number 3" in node.ok("audit", "verify", "--head", head)
    verify_elsewhere(node, key, "--head", head, save(node, tmp_path / "log", "export")).ok()
    node.ok("shutdown")
    verify_elsewhere(node, key, node.log.parent).ok()
    files[2].unlink()
    node.ctl("audit", "verify").refused("removed from the start", status=1)
