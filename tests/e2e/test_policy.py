"""The node policy and launch policies, as sandboxctl shows them to a user."""

import json
import re
from collections.abc import Iterator
from pathlib import Path

import pytest

from folders import contents, fill
from harness import Box, Node


@pytest.fixture
def node_policy(shared_node: Node) -> Iterator[Path]:
    path = shared_node.home / "node-policy.json"
    yield path
    path.unlink(missing_ok=True)


@pytest.mark.parametrize("flags, words", [
    (["--mount", "/etc/ssl:/ssl"], ["/etc is a system folder", '"read_only"']),
    (["--workspace", "/usr/share"], ["/usr is a system folder", "node-policy.json"]),
    (["--memory", "2G"], ["2G", "1G", '"maximum"']),
    (["--disk", "9G"], ["9G", "8G", '"maximum"']),
])
def test_a_launch_beyond_the_node_policy_is_refused_and_recorded(
        shared_node: Node, node_policy: Path, flags: list[str], words: list[str]) -> None:
    node_policy.write_text('{"maximum": {"memory": "1G", "disk": "8G"}}')
    before = len(shared_node.records())
    message = shared_node.run("echo ran", *flags).refused(*words)
    [record] = shared_node.records()[before:]
    assert record["kind"] == "refusal" and record["host"]["error"]["message"] in message


def test_a_live_grant_beyond_the_node_policy_is_refused_and_recorded(box: Box) -> None:
    before = len(box.node.records())
    message = box.node.ctl("grant", box.name, "--mount", "/etc/ssl:/ssl").refused(
        "/etc is a system folder", "node-policy.json")
    [record] = box.node.records()[before:]
    assert (record["kind"], record["name"]) == ("refusal", box.name)
    assert record["host"]["error"]["message"] in message
    assert box.sh("test -e /ssl").status == 1


def test_the_fix_in_a_refusal_works(box: Box, node_policy: Path, tmp_path: Path) -> None:
    node_policy.write_text(json.dumps({"paths": {"read_write": []}}))
    grant = ("grant", box.name, "--mount", f"{fill(tmp_path, {'f': 'text'})}:/fixed")
    fix = re.search(r'add "(.+)" to "paths": \{"(\w+)"', box.node.ctl(*grant).refused())
    assert fix
    node_policy.write_text(json.dumps({"paths": {"read_write": [], fix[2]: [fix[1]]}}))
    box.node.ok(*grant)
    assert box.sh("cat /fixed/f").ok() == "text"
    box.node.ok("revoke", box.name, "--mount", "/fixed")
    box.node.ctl("grant", box.name, "--mount", f"{tmp_path}:/fixed:rw").refused('"read_write"')


def test_sandboxd_s_own_state_is_never_granted(box: Box, node_policy: Path) -> None:
    node_policy.write_text(json.dumps({"paths": {"read_write": ["/", str(box.node.home)]}}))
    for source in (box.node.home / "audit", box.node.scratch):
        box.node.ctl("grant", box.name, "--mount", f"{source}:/own").refused("sandboxd")
    assert box.node.json("grant", box.name, "--json") == []


def test_a_link_is_judged_by_where_it_leads(box: Box, node_policy: Path, tmp_path: Path) -> None:
    fill(tmp_path, {"secret/key": "key", "open/f": "text"})
    node_policy.write_text(json.dumps({"paths": {"denied": [str(tmp_path / "secret")]}}))
    (tmp_path / "open/innocent").symlink_to("../secret")
    (tmp_path / "secret/way-out").symlink_to("../open")

    for source in ("open/innocent", "open/innocent/key", "open/../secret"):
        mount = ("--mount", f"{tmp_path}/{source}:/m")
        box.node.run("true", *mount).refused(f"{tmp_path}/secret", "denied")
        box.node.ctl("grant", box.name, *mount).refused(f"{tmp_path}/secret", "denied")
    box.node.run("true", "--workspace", tmp_path / "open/innocent").refused("denied")

    mount = ("--mount", f"{tmp_path}/secret/way-out:/m")
    assert f"{tmp_path}/open:/m" in box.node.ok("grant", box.name, *mount)
    assert box.sh("cat /m/f; cat /m/innocent/key").out == "text"
    box.node.ok("revoke", box.name, *mount)


@pytest.mark.parametrize("text, words", [
    ('{"paths": {\n"denyed": ["/srv"]}}', ["line 2", "denied"]),
    ('{"paths": {"denied": ["/srv"]', ["line 1"]),
    ("", ["file ends"]),
    ('{"version": 2}', ["version"]),
    (None, ["no such file"]),
])
def test_a_broken_node_policy_allows_nothing_new(box: Box, node_policy: Path, tmp_path: Path,
                                                 text: str | None, words: list[str]) -> None:
    box.node.ok("grant", box.name, "--mount", f"{tmp_path}:/held")
    if text is None:
        node_policy.symlink_to("on-a-disk-that-is-not-mounted")
    else:
        node_policy.write_text(text)
        box.node.ctl("policy", "check", node_policy).refused(*words, status=1)
    box.node.run("true").refused(str(node_policy), *words)
    box.node.ctl("grant", box.name, "--mount", f"{tmp_path}:/m").refused(str(node_policy))
    box.node.ok("revoke", box.name, "--mount", "/held")


def test_a_policy_file_as_an_editor_saved_it_runs(shared_node: Node, tmp_path: Path) -> None:
    fill(tmp_path, {"home/data/in": "from home\n", "project/out/.keep": ""})
    saved = tmp_path / "project/sandbox.json"
    saved.write_text("""// for the nightly job
        { "memory": "0.25G", "disk": "512MiB",
          "mounts": ["~/data:/data", {"source": "./out", "target": "/out", "access": "rw"},], }
        """, encoding="utf-16", newline="\r\n")
    options = {"cwd": "/", "env": {"HOME": str(tmp_path / "home")}}

    checked = json.loads(shared_node.ok("policy", "check", "--json", saved, **options))
    assert (checked["policy"]["memory"], checked["policy"]["disk"]) == ("256M", "512M")
    shared_node.ok("run", "--policy", saved, "--memory", "300m", "busybox",
                   "cp", "/data/in", "/out/", **options)
    assert (tmp_path / "project/out/in").read_text() == "from home\n"
    launched = shared_node.records("launch")[-1]["host"]["policy"]
    assert (launched["memory"], launched["mounts"]) == ("300M", checked["policy"]["mounts"])


@pytest.mark.parametrize("text, words", [
    ('{\n"memroy": "1G"}', ["line 2", "memory"]),
    ('{"cpus": 1,\n\n"cpus": 2}', ["line 3", "cpus"]),
    ('{"memory": 512}', ["line 1", "512M"]),
    ('{"mounts": ' + "[" * 100, ["16"]),
    (" " * (5 << 20) + "{}", ["limit of 4194304"]),
], ids=["unknown", "duplicate", "ambiguous", "deep", "large"])
def test_a_bad_policy_file_is_refused_alike_by_check_and_run(
        shared_node: Node, tmp_path: Path, text: str, words: list[str]) -> None:
    saved = fill(tmp_path, {"bad.json": text}) / "bad.json"
    shared_node.ctl("policy", "check", saved).refused(str(saved), *words, status=1)
    shared_node.run("true", "--policy", saved).refused(str(saved), *words)


def test_check_and_explain_say_what_a_launch_would_meet(shared_node: Node, tmp_path: Path) -> None:
    saved = fill(tmp_path, {"p.json": '{"mounts": [".:/ok:rw", "/etc:/no", "gone:/gone"]}'})
    before = shared_node.records()
    for command in (("check",), ("explain", "--policy")):
        report = shared_node.ctl("policy", *command, saved / "p.json", "--json")
        items = [item for item in json.loads(report.out)["items"] if item["kind"] == "mount"]
        assert report.status == 1
        assert [(item["allowed"], item["rule"]) for item in items] == [
            (True, "paths.read_write"), (False, "system"), (False, "source")]
    assert shared_node.records() == before

    explained = shared_node.ctl("policy", "explain", "--mount", "/etc:/no").out
    fix = shared_node.run("true", "--mount", "/etc:/no").refused().splitlines()[1].strip()
    assert "DENIED   --mount /etc:/no" in explained and fix in explained
    assert "DENIED" not in shared_node.ok("policy", "explain", "--mount", f"{tmp_path}:/ok")


def test_the_suggested_policy_is_smaller_and_runs_the_same_task(
        shared_node: Node, tmp_path: Path) -> None:
    fill(tmp_path, {"read/in": "data\n", "written/old": "", "unused/f": ""})
    task = "head -c 40000000 /dev/zero >/tmp/big && cat /read/in >>/written/out"
    shared_node.run(task, "--name", "learn", *(f"--mount={tmp_path}/{name}:/{name}:rw"
                                               for name in ("read", "written", "unused"))).ok()
    suggested = shared_node.ctl("policy", "suggest", "learn")
    policy = json.loads(suggested.ok())
    assert {mount["target"]: mount["access"] for mount in policy["mounts"]} == {
        "/read": "ro", "/written": "rw"}
    assert "/unused" in suggested.err and policy["disk"].endswith("M")

    (tmp_path / "suggested.json").write_text(suggested.out)
    # The suggested timeout would make this a timed test.
    shared_node.run(task, "--policy", tmp_path / "suggested.json", "--timeout", "2m").ok()
    assert contents(tmp_path / "written") == {"old": "", "out": "data\ndata\n"}
    shared_node.ctl("policy", "suggest", "never-ran").refused("never-ran")
