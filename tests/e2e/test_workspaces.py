"""Workspaces, from the snapshot through diff to apply, with real guests."""

import fcntl
import json
import os
import re
import shlex
import shutil
import struct
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import pytest

from folders import GIT, commit_all, contents, fill, git
from harness import MIB, NOBODY, Box, Node, Result, finish, read_line, wait_for
from killing import kill

LINES = "".join(f"{number}\n" for number in range(1, 21))
FILES = {"text": LINES, "gone": "gone\n", "folder/f": "f\n", ".gitignore": "build/\n"}
WORK = "sed -i s/^2$/two/ text; rm gone; mv folder moved; echo new >new; ln -s text link"
WORKED = {"text": LINES.replace("\n2\n", "\ntwo\n"), "moved/f": "f\n", "new": "new\n",
          "link": "-> text", ".gitignore": "build/\n"}
PARTS = 12
EXT4_IOC_SHUTDOWN, NO_LOG_FLUSH = 0x8004587D, 2


def changed(node: Node, name: str, *paths: str) -> list[str]:
    return [change["path"] for change in node.json("diff", name, "--json", *paths)["changes"]]


@dataclass
class Part:
    """One test's own folder, holding FILES, in a workspace that the tests share."""

    box: Box
    folder: Path

    def sh(self, script: str) -> str:
        return self.box.sh(f"set -e; cd {self.folder.name}; {script}").ok()

    def ctl(self, verb: str, *flags: str, path: str = "") -> Result:
        return self.box.node.ctl(verb, self.box.name, *flags, f"{self.folder.name}/{path}")

    def changed(self) -> list[str]:
        changes = json.loads(self.ctl("diff", "--json").ok())["changes"]
        return [change["path"].removeprefix(f"{self.folder.name}/") for change in changes]


@pytest.fixture(scope="module")
def parts(shared_node: Node, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Part]:
    project = tmp_path_factory.mktemp("project")
    folders = [fill(project / f"p{number:02}", FILES) for number in range(PARTS)]
    box = shared_node.create("shared", "--workspace", project)
    return (Part(box, folder) for folder in folders)


@pytest.fixture
def part(parts: Iterator[Part]) -> Part:
    return next(parts)


@pytest.fixture
def project(tmp_path: Path) -> Path:
    return fill(tmp_path / "project", FILES)


def test_diff_apply_and_undo(part: Part, tmp_path: Path) -> None:
    (part.folder / "later").write_text("")
    assert "later" not in part.sh(f"{WORK}; ls")
    (part.folder / "later").unlink()

    patch, stat = part.ctl("diff").ok(), part.ctl("diff", "--stat").ok()
    assert re.search(r"^modified +\+1 -1  p\d+/text$", stat, re.M) and "6 changes" in stat
    assert part.changed() == ["folder/f", "gone", "link", "moved/f", "new", "text"]
    assert "gone" not in part.ctl("diff", path="text").ok()
    part.ctl("diff", path="nowhere").refused("nowhere")
    assert contents(part.folder) == FILES

    git(fill(tmp_path / part.folder.name, FILES).parent, "apply", input=patch)
    assert contents(tmp_path / part.folder.name) == WORKED
    assert "applied 6 changes" in part.ctl("apply").ok()
    assert contents(part.folder) == WORKED and part.ctl("diff").ok() == ""
    record = part.box.node.records("apply")[-1]["host"]
    assert record["path"] == str(part.folder.parent) and record["digest"].startswith("sha256:")

    part.box.node.ok("apply", part.box.name, "--undo")
    assert contents(part.folder) == FILES and part.ctl("diff").ok() == patch
    part.box.node.ctl("apply", part.box.name, "--undo").refused("no apply to undo")


def test_apply_writes_what_diff_showed_and_work_can_go_on(part: Part) -> None:
    part.sh("echo shown >new")
    assert "+shown" in part.ctl("diff").ok()
    part.sh("echo unseen >new; echo unseen >other")
    part.ctl("apply").ok()
    assert contents(part.folder) == {**FILES, "new": "shown\n"}

    assert "-shown\n+unseen" in part.ctl("diff").ok()
    part.ctl("apply", path="other").ok()
    assert part.changed() == ["new"]
    part.sh("rm other")
    assert part.changed() == ["new", "other"]
    part.ctl("apply").ok()
    assert contents(part.folder) == {**FILES, "new": "unseen\n"}


def test_apply_refuses_if_the_changes_were_read_again_unseen(part: Part) -> None:
    part.ctl("diff").ok()
    part.sh("echo unseen >new")
    assert part.box.node.api("GET", f"/v1/sandboxes/{part.box.name}/changes")[0] == 200
    part.ctl("apply").refused("changed since", "sandboxctl diff")
    assert contents(part.folder) == FILES


def test_the_user_s_edits_are_merged_or_are_conflicts(part: Part) -> None:
    part.sh(WORK)
    part.ctl("diff").ok()
    fill(part.folder, {"text": LINES + "mine\n", "gone": "mine\n", "new": "mine\n"})
    mine = contents(part.folder)
    refused = part.ctl("apply")
    refused.refused("conflict")
    assert re.findall(r"^conflict: p\d+/(\S+)", refused.out, re.M) == ["gone", "new"]
    assert contents(part.folder) == mine

    assert "merged with your changes" in part.ctl("apply", path="text").ok()
    assert contents(part.folder) == {**mine, "text": WORKED["text"] + "mine\n"}
    fill(part.folder, {"text": "rewritten\n"})
    part.box.node.ctl("apply", part.box.name, "--undo").refused("conflict")
    assert (part.folder / "text").read_text() == "rewritten\n"


def test_control_characters_are_spelled_out(part: Part) -> None:
    part.sh(r"""printf 'a\033[2Kb\rc\342\200\256d\n' >"$(printf 'x\033[31m\ny\377')" """)
    for verb, *flags in (["diff"], ["diff", "--stat"], ["diff", "--json"], ["apply"]):
        assert re.fullmatch(rb"[ -~\n\t]+", part.ctl(verb, *flags).stdout)
    assert contents(part.folder)["x\033[31m\ny\udcff"] == "a\033[2Kb\rc\u202ed\n"


def test_what_would_run_or_reach_out_is_withheld_and_listed(part: Part) -> None:
    part.sh("""mkdir -p .git/hooks; echo x >.git/hooks/pre-commit; echo x >.git/config
        ln -s /etc/passwd absolute; ln -s ../.. up; mkfifo fifo; echo x >tool; chmod 4755 tool""")
    for verb in ("diff", "apply"):
        assert set(re.findall(r"withheld: p\d+/(\S+)", part.ctl(verb).ok())) == {
            ".git/config", ".git/hooks/pre-commit", "absolute", "up", "fifo", "tool"}
    assert contents(part.folder) == {**FILES, "tool": "x\n"}
    assert (part.folder / "tool").stat().st_mode & 0o7777 == 0o755


def test_the_node_policy_is_asked_again_at_apply(part: Part) -> None:
    policy = part.box.node.home / "node-policy.json"
    part.sh("echo new >new")
    part.ctl("diff").ok()
    policy.write_text(json.dumps({"paths": {"read_only": [str(part.folder.parent)]}}))
    try:
        part.ctl("apply").refused("node policy")
    finally:
        policy.unlink()
    assert contents(part.folder) == FILES


def test_a_report_that_is_cut_short_is_an_error(part: Part) -> None:
    part.sh("seq 500000 >long")
    node = part.box.node
    reader = node.start("diff", part.box.name, part.folder.name)
    read_line(reader)
    kill(node.daemon_pid())
    finish(reader).refused("incomplete")
    part.sh("rm long")


@pytest.mark.parametrize("victims", [["sandboxd"], ["sandboxd", "sandbox-files"]], ids="+".join)
def test_a_kill_in_the_middle_of_apply_leaves_all_or_nothing(
        part: Part, victims: list[str]) -> None:
    node = part.box.node
    part.sh("seq 1500 | xargs touch")
    whole = {**FILES, **dict.fromkeys(part.changed(), "")}
    pids = {name: pid for pid, name in node.processes().items()}
    applier = node.start("apply", part.box.name, part.folder.name)
    wait_for(lambda: list(part.folder.parent.glob(".sandbox-apply-*")), "the apply to begin")
    pids.update((name, pid) for pid, name in node.processes().items())
    kill(*(pids[name] for name in victims))
    finish(applier).refused()

    left = part.changed()
    assert contents(part.folder) == (FILES if left else whole)
    assert not list(part.folder.parent.glob(".sandbox-apply-*"))
    part.ctl("apply").ok()
    assert contents(part.folder) == whole and len(whole) == len(FILES) + 1500


def test_a_run_s_changes_are_kept_under_the_printed_name(node: Node, project: Path) -> None:
    task = node.run(f"{WORK}; mkdir build; echo o >build/o; exit 3", "--workspace", ".",
                    "-u", "nobody", cwd=project)
    [name] = node.names()
    assert task.status == 3 and f"6 changes to the workspace are kept as {name}" in task.err
    assert contents(project) == FILES
    node.ctl("rm", name).refused("not applied", f"rm -f {name}")
    node.ctl("start", name).refused("single run")
    node.ok("shutdown")

    assert "ignored: build/ (1 change" in node.ok("diff", name, "--stat")
    assert "build/o" in changed(node, name, "--all")
    node.ok("apply", name)
    assert contents(project) == WORKED
    node.ok("apply", name, "build")
    assert contents(project) == {**WORKED, "build/o": "o\n"}
    node.ok("rm", name)


def test_a_run_that_changes_nothing_leaves_nothing(node: Node, project: Path) -> None:
    data = fill(project.parent / "data", {"env": "A=1\n"})
    assert node.run("cat text >/tmp/copy", "--workspace", project) == Result(0, b"", b"")
    assert node.run("touch text; echo x >x; rm x; echo x >cache/deep/x; cat .env data/env",
                    "--workspace", project, "--volume", "cache:/workspace/cache/deep",
                    "--mount", f"{data}:/workspace/data",
                    "--mount", f"{data}/env:/workspace/.env") == Result(0, b"A=1\nA=1\n", b"")
    assert node.names() == [] and not list(node.home.glob("sandboxes/*"))


@pytest.mark.parametrize("end", ["timeout", "client", "vmm_pid", "shim_pid", "everything"])
def test_changes_survive(node: Node, project: Path, end: str) -> None:
    task = node.start("run", "--name", "task", "--workspace", project,
                      *(["--timeout", "10s"] if end == "timeout" else []),
                      "busybox", "sh", "-c", f"{WORK}; sync; echo done; sleep 600")
    assert read_line(task) == "done\n"
    box = Box(node, "task")
    node.ctl("diff", "task").refused("sealed")
    if end == "client":
        kill(task.pid)
    elif end == "everything":
        kill(*node.processes())
    elif end != "timeout":
        kill(box.inspect()[end])
    result = finish(task)
    assert result.status != 0
    assert end in ("client", "everything") or "kept as task" in result.err
    box.wait()
    node.ok("apply", "task")
    assert contents(project) == WORKED
    node.ok("rm", "task")


def test_an_exec_s_writes_survive_a_kill_right_after_it(node: Node, project: Path) -> None:
    box = node.create("dev", "--workspace", project)
    vmm = box.inspect()["vmm_pid"]
    box.sh(WORK).ok()
    kill(vmm)
    box.wait()
    assert len(changed(node, "dev")) == 6
    node.ok("start", "dev")
    box.sh("cat new >again").ok()
    node.ok("stop", "dev")
    assert "again" in changed(node, "dev")
    node.ok("apply", "dev")
    assert contents(project) == {**WORKED, "again": "new\n"}


@pytest.mark.root
def test_changes_survive_a_power_cut(busybox_root: Path, project: Path, tmp_path: Path,
                                     monkeypatch: pytest.MonkeyPatch) -> None:
    """The node's filesystem is shut down unflushed, so it loses all that was not synced."""
    image, disk = tmp_path / "disk.img", fill(tmp_path / "disk", {})
    subprocess.run(["/sbin/mkfs.ext4", "-q", image, "512M"], check=True)
    mount = ["mount", "-o", "loop,commit=600", str(image), str(disk)]
    if subprocess.run(mount).returncode != 0:
        pytest.skip("needs a loop device")
    monkeypatch.setattr(tempfile, "tempdir", str(disk))
    try:
        with closing(Node()) as node:
            node.ok("image", "import", busybox_root, "busybox")
            subprocess.run(["sync", "-f", disk], check=True)
            node.run("echo ended >ended", "--name", "ended", "--workspace", project).ok()
            box = node.create("dev", "--workspace", project, "--volume", "v:/v",
                              "--mount", f"{project}:/revoked")
            box.sh(f"{WORK}; echo volume >/v/f; echo root >/f").ok()
            node.ok("revoke", "dev", "--mount", "/revoked")

            doomed = node.processes()
            with open(node.log) as any_file:
                fcntl.ioctl(any_file, EXT4_IOC_SHUTDOWN, struct.pack("I", NO_LOG_FLUSH))
            kill(*doomed)
            wait_for(lambda: subprocess.run(["umount", disk]).returncode == 0, "the disk")
            subprocess.run(mount, check=True)

            for name in ("ended", "dev"):
                node.ok("apply", name)
            assert contents(project) == {**WORKED, "ended": "ended\n"}
            node.ok("rm", "ended")
            node.ok("start", "dev")
            assert box.sh("cat /v/f /f; ls /revoked").ok() == "volume\nroot\n"
            node.ok("audit", "verify")
    finally:
        subprocess.run(["umount", "--lazy", disk], check=True)


def test_commands_at_once_on_one_sandbox(node: Node, project: Path) -> None:
    node.create("dev", "--workspace", project).sh(WORK).ok()
    node.ok("stop", "dev")
    racers = [node.start(verb, "dev") for verb in ("diff", "apply", "start", "diff", "apply")]
    reports = "".join(finish(racer).ok() for racer in racers)
    assert sorted(re.findall(r"applied (\d+)", reports)) == ["0", "6"]
    assert contents(project) == WORKED

    # After a diff that showed nothing, apply writes nothing. The next one goes by no diff.
    assert node.ok("diff", "dev") == ""
    Box(node, "dev").sh("echo last >last").ok()
    assert "applied 0" in node.ok("apply", "dev") and contents(project) == WORKED
    node.ok("stop", "dev")
    racers = [node.start(*words, "dev") for words in (["diff"], ["start"], ["apply"], ["rm", "-f"])]
    *others, removal = map(finish, racers)
    removal.ok()
    for result in others:
        assert result.status == 0 or result.refused("dev")
    assert node.names() == []
    assert contents(project) == (WORKED if others[2].status else {**WORKED, "last": "last\n"})


def test_commits_made_inside_are_fetched_as_a_bundle(debian_node: Node, project: Path) -> None:
    commit_all(project)
    repository, bundle = contents(project / ".git"), project.parent / "work.bundle"
    box = debian_node.create("commits", "--workspace", project, "-u", "1234", image="debian")
    assert box.sh("git status --porcelain").ok() == ""
    debian_node.ctl("diff", box.name, "--bundle", bundle).refused("no new commits")
    assert not bundle.exists()

    head = box.sh(f"""set -e; git() {{ command {shlex.join(GIT[:5])} "$@"; }}
        git checkout -qb fix; {WORK}; git add -A; git commit -qm second; git gc -q
        git commit -q --allow-empty -m third; git tag -am tag v1; git rev-parse HEAD""").ok()
    assert "--bundle" in debian_node.ctl("apply", box.name).err
    assert contents(project / ".git") == repository
    debian_node.ok("diff", box.name, "--bundle", bundle)
    git(project, "-c", "fetch.fsckObjects=true", "fetch", "-q", bundle,
        "refs/heads/*:refs/remotes/sandbox/*")
    assert git(project, "rev-parse", "sandbox/fix", "v1^{}") == head * 2
    git(project, "add", "-A")
    assert git(project, "diff", "--cached", "sandbox/fix") == ""
    debian_node.ok("stop", box.name)
    debian_node.ctl("rm", box.name).refused("commits")


def test_a_deleted_file_is_not_on_the_next_guest_s_disk(shared_node: Node, project: Path) -> None:
    search = """for disk in /sys/block/vd*; do
            mknod /tmp/disk b $(tr : ' ' <$disk/dev)
            [ $(cat $disk/ro) = 0 ] || strings /tmp/disk | grep -o 'marker-[1-4]'; rm /tmp/disk
        done | sort -u"""
    fill(project, {"secret": "marker-1\n" * 1000, "marker-2": "marker-3\n",
                   "public": "marker-4\n" * 10000})
    assert shared_node.run(search, "--workspace", project).ok().split() == [
        "marker-1", "marker-2", "marker-3", "marker-4"]
    (project / "secret").unlink()
    (project / "marker-2").unlink()
    assert shared_node.run(search, "--workspace", project).ok() == "marker-4\n"


def test_a_full_disk_loses_nothing(shared_node: Node, project: Path) -> None:
    box = shared_node.create("full", "--workspace", project, "--disk", "16M")
    filled = box.sh(f"{WORK}; cat /dev/zero >big; seq 500 | xargs mkdir -p 2>/dev/null; wc -c <big")
    assert "No space left" in filled.err and 4 * MIB < int(filled.out) < 16 * MIB
    shared_node.ok("stop", box.name)
    assert "big" in changed(shared_node, box.name)
    shared_node.ok("apply", box.name)
    assert (project / "big").stat().st_size == int(filled.out)
    assert WORKED.items() <= contents(project).items()
    shared_node.ok("start", box.name)
    box.sh("rm big; sync; echo room >new").ok()


def test_a_project_that_has_gone(shared_node: Node, project: Path) -> None:
    shared_node.run("true", "--workspace", project / "text").refused("not a folder")
    box = shared_node.create("orphan", "--workspace", project)
    box.sh(WORK).ok()
    shutil.rmtree(project)
    assert len(changed(shared_node, box.name)) == 6
    shared_node.ctl("apply", box.name).refused(str(project), "no such file")
    project.symlink_to(fill(project.parent / "elsewhere", FILES))
    shared_node.ctl("apply", box.name).refused("leads somewhere else")
    assert contents(project) == FILES


@pytest.mark.root
def test_without_root(build_copy: Path, make_node: Callable[..., Node]) -> None:
    node = make_node(build_copy, NOBODY)
    project = fill(node.scratch / "project", FILES)
    (project / "gone").chmod(0o600)
    node.run("true", "--workspace", "project").refused("gone", "permission denied")
    for path in (project, *project.rglob("*")):
        os.chown(path, NOBODY, NOBODY)
    node.run(WORK, "--name", "task", "--workspace", "project").ok()
    node.ok("apply", "task")
    assert contents(project) == WORKED and (project / "new").stat().st_uid == NOBODY
    node.ok("apply", "task", "--undo")
    assert contents(project) == FILES
    node.ok("rm", "-f", "task")
