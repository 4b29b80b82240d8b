"""The audit log: what it holds, how it is read, and that nothing starts without it."""

import hashlib
import json
import os
import re
import resource
from pathlib import Path

import pytest

from auditing import add_records, shown, spool
from harness import Node, Word, finish, read_line, wait_for
from killing import kill
from writers import flood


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


def test_who_asked(node: Node, tmp_path: Path) -> None:
    box = node.create("dev", "--volume", "data:/data")
    asked: list[tuple[str, list[Word]]] = [
        ("exec", ["exec", "dev", "true"]), ("grant", ["grant", "dev", "--mount", f"{tmp_path}:/m"]),
        ("revoke", ["revoke", "dev", "--mount", f"{tmp_path}:/m"]), ("stop", ["stop", box.name]),
        ("remove", ["rm", "dev"]), ("volume.remove", ["volume", "rm", "data"])]
    for kind, words in asked:
        client = node.start(*words)
        finish(client).ok()
        by = node.records(kind)[0]["host"]["by"]
        assert (by["uid"], by["pid"], by["program"]) == (os.getuid(), client.pid, "sandboxctl")
    assert re.search(rf"volume.remove \[uid {os.getuid()}.*\] data\n", node.ok("audit", "show"))


def test_spec_digest_covers_the_plan_and_not_the_name(node: Node) -> None:
    for name, script in (("a", "true"), ("b", "true"), ("c", ":")):
        node.run(script, "--name", name).ok()
    a, b, c = (record["host"]["digests"]["spec"] for record in node.records("launch"))
    assert a == b != c


def test_filters(node: Node) -> None:
    add_records(node, "flow", "flow.end", "flowery", name="a", happened="2020-01-01T10:00:00")
    add_records(node, "flow", "exec", name="b", happened="2020-01-02T10:00:00")
    node.ctl("run", "--name", "a", "--memory", "900G", "busybox", "true").refused()

    assert shown(node, "a") == [1, 2, 3, 6]
    assert shown(node, node.records()[-1]["sandbox"]) == [6]
    assert shown(node, "--kind", "flow") == [1, 2, 4]
    assert shown(node, "-k", "flow.end, exec", "-k", "refusal") == [2, 5, 6]
    assert shown(node, "--since", "1h") == [6]
    assert shown(node, "--since", "2020-01-02", "--until", "1h") == [4, 5]
    assert shown(node, "--since", "2020-01-02T11:00+01:00", "--after", "4", "b") == [5]
    assert shown(node, "--until", "2020-01-02 10:00") == [1, 2, 3]
    assert shown(node, "--kind", "exit", "a") == []

    assert "--kind launch" in node.ctl("audit", "show", "--kind", "lanch").err
    node.ctl("audit", "show", "ghost").refused("no sandbox named ghost")
    node.ctl("audit", "show", "--since", "01/02/2020").refused("--since", "2026-03-02")
    node.ctl("audit", "show", "--after", "-1").refused("--after")
    for query in ("knd=exit", "cursor=x", "since=never", "through=-1"):
        assert node.api("GET", f"/v1/audit?{query}")[0] == 400


def test_guest_text_stays_text(node: Node) -> None:
    hostile = "\x1b[2J\r\n2020-01-01T00:00:00Z  dev  exit\u202e\x9b\x7f"
    add_records(node, "mount.write", "unheard.of", host={"path": hostile})
    story = node.ok("audit", "show")
    assert len(story.splitlines()) == 2 and "\\x1b[2J\\x0d\\n" in story
    for text in (story, node.log.read_text()):
        assert text.replace("\n", "").isprintable()
    assert node.records()[0]["host"]["path"] == hostile


def test_follow_carries_on_past_a_restart(node: Node) -> None:
    add_records(node, "exec", "exit")
    follower = node.start("audit", "follow", "--json", "--after", "0", "--kind", "exec,refusal")
    assert json.loads(read_line(follower))["seq"] == 1
    for name in ("first", "second"):
        node.ctl("run", "--name", name, "--memory", "900G", "busybox", "true").refused()
        assert json.loads(read_line(follower))["name"] == name
        node.ok("shutdown")
        wait_for(lambda: "sandboxd" not in node.processes().values(), "no daemon", 10)
    kill(node.daemon_pid())
    add_records(node, "exec", name="third")
    assert json.loads(read_line(follower))["name"] == "third"


def test_follow_starts_at_the_end(node: Node) -> None:
    add_records(node, "exec", name="old")
    follower = node.start("audit", "follow")
    feeder = node.spawn("sh", "-c", 'while sleep 0.1; do "$0" run --name new --memory 900G x; done',
                        node.build / "bin/sandboxctl")
    assert " new " in read_line(follower)
    feeder.terminate()
    finish(feeder)


def test_a_flood_is_all_recorded(node: Node) -> None:
    """It is more than a page of the API's, too."""
    flood(node, 30_000, writers=8, window=500)
    assert sorted(record["host"]["flow"] for record in node.records("flow")) == [*range(1, 30_001)]
    assert node.json("audit", "verify", "--json")["records"] > 30_000


@pytest.mark.slow
def test_no_write_hides_behind_a_flood_of_writes(node: Node, tmp_path: Path) -> None:
    """Long paths make it some 18 MB of records."""
    task = node.start("run", "--mount", f"{tmp_path}:/out:rw", "busybox", "sh", "-c",
                      "cd /out; for i in $(seq 14); do d=$(printf %0250d $i); mkdir $d; cd $d; "
                      "done; for i in $(seq 4500); do : >$i; done; : >/out/last")
    assert task.wait() == 0
    paths = {record["host"]["path"] for record in node.records("mount.write")}
    assert len(paths) > 4500 and {str(path) for path in tmp_path.rglob("*")} == paths


def test_a_neighbour_does_not_queue_behind_a_flood(node: Node) -> None:
    node.ok("shutdown")
    spool(node, *["flow"] * 500, name="loud")
    spool(node, "exec", "exit", name="quiet")
    assert shown(node, "quiet") == [2, 4]


def test_no_new_reach_while_the_log_cannot_be_written(node: Node) -> None:
    box = node.create("dev")
    daemon, unlimited = node.daemon_pid(), resource.RLIM_INFINITY
    resource.prlimit(daemon, resource.RLIMIT_FSIZE, (node.log.stat().st_size, unlimited))
    task = box.sh("echo ran")
    task.refused("audit log")
    assert task.out == ""
    node.ok("rm", "-f", "dev")
    assert node.daemon_pid() == daemon and node.names() == []

    resource.prlimit(daemon, resource.RLIMIT_FSIZE, (unlimited, unlimited))
    node.ctl("run", "--memory", "900G", "busybox", "true").refused()
    records = node.records(name="dev")
    assert [record["kind"] for record in records] == ["launch", "exit", "remove"]
    assert records[1]["happened"] < records[1]["time"]
    node.ok("audit", "verify")


@pytest.mark.parametrize("text, words", [('{"max_size": "big"}', "max_size"), ("{", "line 1")])
def test_nothing_starts_with_bad_settings(node: Node, text: str, words: str) -> None:
    (node.home / "audit.json").write_text(text)
    node.ok("shutdown")
    node.run("echo ran").refused("audit.json", words, "sandboxctl shutdown")
    assert node.records("launch") == []
