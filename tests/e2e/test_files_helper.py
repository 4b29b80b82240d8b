"""sandbox-files and the guest's file tools, without a guest. An overlay of folders stands in."""
import itertools
import json
import os
import shutil
import stat
import struct
import subprocess
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest

BUILD = Path(os.environ.get("SANDBOXD_BUILD", Path(__file__).parents[2] / "build")).resolve()
HELPERS = BUILD / "lib/sandboxd"
TOOLS = BUILD / "tests/guest-tools"
ENV = {**os.environ, "GIT_CONFIG_GLOBAL": "/dev/null", "GIT_CONFIG_NOSYSTEM": "1",
       **{f"GIT_{who}_{what}": "a@example.com"
          for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")}}
FILE, LINK, FOLDER, REPLACE, CONTENTS, DELETE, SPECIAL, END = range(1, 9)

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="mounts filesystems")


def record(kind: int, path: str, data: bytes = b"", mode: int = 0o644) -> bytes:
    name = path.encode()
    return struct.pack("<HHIQq", kind, mode, len(name), len(data), 0) + name + data


def parcel(*records: bytes) -> bytes:
    return b"sbparcel\1\0\0\0" + b"".join(records) + record(END, "")


def sh(folder: Path, script: str, prefix: Sequence[str] = ()) -> str:
    return subprocess.run([*prefix, "sh", "-ec", f"umask 022; cd {folder}\n{script}"], env=ENV,
                          check=True, stdout=subprocess.PIPE, text=True).stdout


def contents(root: Path, skip: str = "") -> dict[str, tuple[int, bytes]]:
    found = {}
    for path in root.rglob("*"):
        name, mode = str(path.relative_to(root)), path.lstat().st_mode
        if name.split("/")[0] != skip:
            found[name] = (mode, os.readlink(bytes(path)) if stat.S_ISLNK(mode)
                           else path.read_bytes() if stat.S_ISREG(mode) else b"")
    return found


@dataclass
class Reply:
    status: int
    last: dict[str, Any]
    output: bytes

    @property
    def result(self) -> Any:
        assert self.status == 0, self.last
        return self.last["result"]

    @property
    def error(self) -> str:
        assert self.status == 1, self.last
        return str(self.last["error"]["message"])

    @property
    def text(self) -> str:
        assert self.status in (0, 1)
        return self.output.decode()


class Workspace:
    """A project and its state, in a mount namespace that `inside` enters and `view` looks into."""

    def __init__(self, root: Path, pid: int) -> None:
        self.root, self.project, self.state = root, root / "project", root / "state"
        self.inside = ["nsenter", "-m", "-t", str(pid)]
        self.view = Path(f"/proc/{pid}/root{self.project}")
        for name in ("project", "state", "upper", "work", "merged"):
            (root / name).mkdir()

    def host(self, script: str) -> str:
        return sh(self.project, script, self.inside)

    def start(self, script: str) -> None:
        self.host(f"{script}\ncp -a {self.project} ../lower")
        request = {"cache": "cache", "source": "lower", "into": "snapshot"}
        subprocess.run([HELPERS / "sandbox-image", "snapshot"], check=True, text=True,
                       input=json.dumps({key: str(self.root / request[key]) for key in request}))

    def guest(self, script: str) -> Any:
        """Runs the script in the overlay, keeps a copy of the outcome, and receives the changes."""
        sh(self.root, f"""
            mount -t overlay -o lowerdir=lower,upperdir=upper,workdir=work,redirect_dir=on o merged
            (cd merged\n{script}\n)
            rm -rf expected; cp -a merged expected
            {TOOLS} changes upper merged >changes""", ["unshare", "-m"])
        return self.receive((self.root / "changes").read_bytes()).result

    def job(self, verb: str, request: dict[str, Any], data: bytes = b"",
            wrapper: Sequence[str] = ()) -> Reply:
        (self.root / "in").write_bytes(data)
        (self.root / "request").write_text(json.dumps(request))
        streams = "4>out" if verb == "pack" else "4<&0 3>out"
        done = subprocess.run(
            [*self.inside, "sh", "-c", f'cd {self.root}; cat in | "$@" {streams} <request', "-",
             *wrapper, HELPERS / "sandbox-files", verb], stdout=subprocess.PIPE, timeout=300)
        last = json.loads((done.stdout.splitlines() or [b"{}"])[-1])
        return Reply(done.returncode, last, (self.root / "out").read_bytes())

    def run(self, verb: str, data: bytes = b"", wrapper: Sequence[str] = (), **more: Any) -> Reply:
        request = {"state": str(self.state), **more}
        if verb != "recover":
            request["snapshot"] = str(self.root / "snapshot")
        if verb in ("apply", "undo", "recover"):
            request["project"] = str(self.project)
        return self.job(verb, request, data, wrapper)

    def receive(self, data: bytes, limit: int = 1 << 30) -> Reply:
        return self.run("receive", data, max_bytes=limit)

    def changed(self, **more: Any) -> list[str]:
        report = json.loads(self.run("diff", format="json", **more).text)
        return [change["path"] for change in report["changes"]]

    def extract(self, data: bytes, source: str, destination: str) -> Reply:
        return self.job("extract", {"source": source, "max_bytes": 1 << 20,
                                    "destination": f"{self.project}/{destination}"}, data)

    def assert_is_as_guest(self) -> None:
        assert contents(self.view, ".git") == contents(self.root / "expected", ".git")


@pytest.fixture
def ws(tmp_path: Path) -> Iterator[Workspace]:
    with subprocess.Popen(["unshare", "-m", "sh", "-c", "echo; read _"], stdin=subprocess.PIPE,
                          stdout=subprocess.PIPE) as holder:
        assert holder.stdout and holder.stdout.readline()
        workspace = Workspace(tmp_path, holder.pid)
        # Apply syncs the project's whole filesystem, which is slow on a busy disk.
        sh(tmp_path, "mount -t tmpfs t project; mount -t tmpfs t state", workspace.inside)
        yield workspace


PROJECT = """mkdir -p src/deep old gone/sub redo to-file; seq 30 >src/a; echo b >src/deep/b
    echo o >old/o; echo g >gone/sub/g; echo r >redo/r; echo t >to-file/t; echo x >to-folder
    echo m >mode; ln -s mode link; echo l >to-link; printf cut >cut; : >void; echo s >same"""
WORK = """sed -i s/^5$/five/ src/a; mkdir -p new/in; mv old new/in/moved
    rm -r gone redo to-file void; mkdir redo; echo 2 >redo/r2; echo f >to-file
    rm to-folder; mkdir to-folder; echo y >to-folder/y
    chmod +x mode; ln -sf src/a link; ln -sf cut to-link; printf ' more' >>cut; : >empty
    printf 'a\\tb\\r\\n' >'with space'; echo é >é; echo q >'q"\\'; echo n >"$(printf 'n\\nl')"
    touch src/deep/b; echo s >same"""


def test_apply_and_undo_every_kind_of_change(ws: Workspace) -> None:
    ws.start(PROJECT)
    before = contents(ws.view)
    count = ws.guest(WORK + "; mkdir hollow; head -c 9000000 /dev/zero >big")["changes"]
    assert len(ws.changed()) == count and contents(ws.view) == before
    assert "Files /dev/null (0 bytes) and b/big (9000000 bytes) differ" in ws.run("diff").text
    assert "modified         +1 -1  src/a\n" in ws.run("diff", format="stat").text

    result = ws.run("apply").result
    assert (result["applied"], result["changes"]) == (count, 0)
    ws.assert_is_as_guest()
    assert ws.run("diff").text == "" and ws.run("apply").result["applied"] == 0
    assert ws.run("undo").result["changes"] == count and contents(ws.view) == before
    assert "no apply to undo" in ws.run("undo").error


def test_git_accepts_the_patch(ws: Workspace) -> None:
    ws.start(PROJECT + "; git init -q")
    ws.guest(WORK + "; echo x >.git/hooks/pre-commit")
    (ws.root / "patch").write_bytes(ws.run("diff").output)
    ws.host("git apply --whitespace=nowarn ../patch")
    ws.assert_is_as_guest()


def test_git_refuses_a_patch_that_lacks_contents(ws: Workspace) -> None:
    ws.start("")
    ws.receive(parcel(record(FILE, "binary", b"\0")))
    (ws.root / "patch").write_bytes(ws.run("diff").output)
    assert "binary patch" in ws.host("! git apply ../patch 2>&1") and not contents(ws.view)


def test_touching_is_no_change(ws: Workspace) -> None:
    ws.start(PROJECT)
    assert sh(ws.root, f"{TOOLS} dirty upper") == "clean\n"
    result = ws.guest("touch mode; cp -a src x; rm -r src; mv x src; mv old y; mv y old")
    assert result["changes"] == 0
    assert sh(ws.root, f"{TOOLS} dirty upper") == "dirty\n"


def test_guest_text_cannot_drive_a_terminal(ws: Workspace) -> None:
    ws.start("")
    ws.receive(parcel(record(FILE, "a\x1b[2J\u202e", "x\x1b[8m\ry\u202e\n".encode()),
                      record(FILE, "b", b"\0\x1b"), record(LINK, "c\x1b", b"/\x1b")))
    for reply in [*(ws.run("diff", format=f) for f in ("patch", "stat", "json")), ws.run("apply")]:
        assert reply.result and not set(reply.text) & set("\x1b\r\u202e\0")
    ws.run("undo")
    assert "\x1b[32m+x\\x1b[8m\\x0dy\\u202e\x1b[m\n" in ws.run("diff", color=True).text


def test_ignored_files_go_by_the_snapshot(ws: Workspace) -> None:
    ws.start("mkdir sub; printf 'out/\\n*.o\\n' >.gitignore\n"
             "printf '!keep.o\\nlog' >sub/.gitignore")
    result = ws.guest("""mkdir out only; echo hid >>.gitignore
        touch hid log out/1 out/2 only/a.o sub/a.o sub/keep.o sub/log""")
    assert (result["changes"], result["ignored"]) == (4, 5)
    assert ws.changed() == [".gitignore", "hid", "log", "sub/keep.o"]
    assert "# ignored: out/ (2 changes" in ws.run("diff").text
    assert len(ws.changed(all=True)) == 9 and ws.changed(paths=["./out/"]) == ["out/1", "out/2"]
    assert ws.run("apply").result["ignored"] == 5
    assert not (ws.view / "out").exists() and not (ws.view / "only").exists()
    assert ws.run("apply", paths=["."]).result["ignored"] == 0
    ws.assert_is_as_guest()


def test_paths_can_be_applied_one_at_a_time(ws: Workspace) -> None:
    ws.start(PROJECT)
    digest = ws.guest(WORK + "; rm \"$(printf 'n\\nl')\"")["digest"]
    assert "has no" in ws.run("apply", paths=["../src"]).error
    while left := ws.changed():
        assert ws.run("apply", paths=left[-1:], digest=digest).result["changes"] < len(left)
    ws.assert_is_as_guest()


def test_apply_insists_on_the_digest(ws: Workspace) -> None:
    ws.start("")
    ws.guest("echo 1 >a")
    digest = ws.run("diff").result["digest"]
    ws.guest("echo 2 >a")
    assert "no longer" in ws.run("apply", digest=digest).error and not contents(ws.view)


def test_later_applies_build_on_earlier_ones(ws: Workspace) -> None:
    ws.start(PROJECT)
    ws.guest(WORK)
    ws.host("sed -i s/^25$/mine/ src/a; echo edit >mode")
    assert ws.run("apply").result["merged"] == 2
    assert ws.host("stat -c %a mode; cat mode") == "755\nedit\n"
    first = contents(ws.view)

    ws.guest("sed -i 's/five/5/; s/^15$/new/' src/a; mv new/in/moved old; rm -r new empty")
    assert ws.changed() == ["empty", "new/in/moved/o", "old/o", "src/a"]
    assert ws.run("apply").result["changes"] == 0
    assert ws.host("grep [a-z] src/a; cat old/o; test ! -e new") == "new\nmine\no\n"
    assert ws.run("undo").result["changes"] == 4 and contents(ws.view) == first


@pytest.mark.parametrize("mine, path", [
    ("sed -i s/^5$/V/ src/a", "src/a"), ("rm src/a", "src/a"), ("echo mine >empty", "empty"),
    ("echo mine >gone/sub/g", "gone/sub/g"), ("echo mine >to-file/u", "to-file"),
    ("chmod 600 mode", "mode"), ("rm -r redo", "redo/r2"), ("ln -s ../outside new", "new"),
    ("mv redo ../outside; ln -s ../outside redo", "redo/r2"),
])
def test_a_conflict_writes_nothing(ws: Workspace, mine: str, path: str) -> None:
    ws.start(PROJECT)
    ws.guest(WORK)
    ws.host(mine)
    before = contents(ws.view), contents(ws.root / "outside")
    reply = ws.run("apply")
    assert "nothing was written" in reply.error and f"conflict: {path} (" in reply.text
    assert (contents(ws.view), contents(ws.root / "outside")) == before


def test_the_users_later_work_is_kept(ws: Workspace) -> None:
    ws.start(PROJECT)
    ws.guest(WORK)
    ws.host("echo mine >gone/mine")
    assert ws.run("apply").result and ws.host("ls gone") == "mine\n"
    ws.host("echo mine >empty; echo mine >new/mine")
    before = contents(ws.view)
    assert "conflict: empty" in ws.run("undo").text and contents(ws.view) == before
    ws.host(": >empty")
    assert ws.run("undo").result and ws.host("ls new") == "mine\n"


def test_what_could_run_or_reach_out_is_withheld(ws: Workspace) -> None:
    ws.start("git init -q; git init -q vendor/lib; mkdir sub; touch tool; ln -s ../outside out")
    before = contents(ws.view)
    ws.guest("""echo x >.git/hooks/pre-commit; echo x >>.git/config; echo gitdir: x >sub/.git
        mkdir .GIT GIT~1; touch .GIT/config GIT~1/config; git init -q --bare bare; rm -r vendor
        chmod u+s tool; touch suid; chmod 6755 suid; mkfifo fifo; mknod device c 0 1
        ln -s /etc absolute; ln -s ../.. sub/up; ln -s out/x via; ln -s .git/hooks hooks
        ln -s .. sub/top; ln -s sub/top/.. hop""")
    for reply in ws.run("diff"), ws.run("apply"):
        for path in """.git/hooks/pre-commit .git/config sub/.git .GIT/config GIT~1/config tool suid
                bare/config vendor/lib/.git/HEAD fifo device absolute sub/up via hooks hop
                """.split():
            assert f"withheld: {path} (" in reply.text
    assert contents(ws.view) == {**before, "suid": (0o100755, b""), "sub/top": (0o120777, b"..")}


def test_nothing_is_planted_in_stages_or_with_the_users_files(ws: Workspace) -> None:
    ws.start("mkdir theirs")
    ws.guest("mkdir -p b/objects b/refs; touch b/config")
    assert ws.run("apply").result["applied"] == 3
    ws.guest("rm -r b/*; touch b/HEAD HEAD commondir plain theirs/config; ln -s mine/x link")
    assert ws.changed() == ["link", "plain", "theirs/config"]
    ws.host("ln -s .. mine; mkdir theirs/objects theirs/refs; touch theirs/HEAD")
    report = ws.run("apply").text
    assert "conflict: link (" in report and "conflict: theirs (" in report


def test_root_gives_new_files_to_the_folders_owner(ws: Workspace) -> None:
    ws.start("mkdir d; touch d/old; chown 1234:99 d; chown 7:8 d/old")
    ws.guest("mkdir d/e; echo >d/e/f; ln -s e d/l; echo >d/old")
    assert ws.run("apply").result
    assert ws.host("stat -c %u:%g d/e d/e/f d/l d/old").split() == ["1234:99"] * 3 + ["7:8"]


@pytest.mark.parametrize("data, message", [
    (parcel(record(FILE, "b", b"text"))[:-1], "cut short"),
    (parcel(record(FILE, "../b")), "unsafe path"),
    (parcel(record(LINK, "b", b".."), record(FILE, "b/c")), "not its folder"),
    (parcel(record(FILE, "b", bytes(101))), "limit of 100 bytes"),
    (parcel(record(CONTENTS, "b")), "is a copy"),
])
def test_a_bad_parcel_leaves_the_stored_one(ws: Workspace, data: bytes, message: str) -> None:
    ws.start("")
    ws.receive(parcel(record(FILE, "a")))
    assert message in ws.receive(data, 100).error
    assert ws.host("ls ../state") == "changes\n" and ws.changed() == ["a"]


SMALL = "mkdir d e; echo a >a; echo b >d/b; echo c >c; echo f >e/f"
SMALL_WORK = "echo A >a; rm -r c d e; mkdir c; echo n >c/n; ln -s a e"
WRITES = "mkdirat renameat renameat2 unlinkat linkat symlinkat fsync fdatasync syncfs write".split()


def fault(call: str, when: int, effect: str = "signal=KILL") -> list[str]:
    return ["strace", "-fqo/dev/null", f"-etrace={call}", f"-einject={call}:{effect}:when={when}"]


def prepare_small(ws: Workspace) -> tuple[Any, Any]:
    """Returns the project as it is, and as the guest would have it."""
    ws.start(SMALL)
    ws.guest(SMALL_WORK)
    return contents(ws.view), contents(ws.root / "expected")


def assert_all_or_nothing(ws: Workspace, before: Any, after: Any) -> bool:
    """Recovers, and returns whether the changes are applied."""
    assert ws.run("recover").result
    now = contents(ws.view)
    assert now in (before, after) and (ws.changed() == []) == (now == after)
    return bool(now == after)


@pytest.mark.parametrize("verb", ["apply", pytest.param("undo", marks=pytest.mark.slow)])
@pytest.mark.parametrize("effect", ["signal=KILL", "error=ENOSPC"])
def test_a_fault_at_any_step_is_all_or_nothing(ws: Workspace, verb: str, effect: str) -> None:
    before, after = prepare_small(ws)
    applied, outcomes = False, set()
    for call in WRITES:
        for when in itertools.count(1):
            if applied != (verb == "undo"):
                assert ws.run("undo" if applied else "apply").result
            status = ws.run(verb, wrapper=fault(call, when, effect)).status
            applied = assert_all_or_nothing(ws, before, after)
            if status == 0:
                assert applied == (verb == "apply")
                break
            outcomes.add(applied)
    assert outcomes == {False, True}


def test_recovery_can_be_killed_too(ws: Workspace) -> None:
    before, after = prepare_small(ws)
    for call in ("renameat", "renameat2", "unlinkat"):
        for when in itertools.count(1):
            ws.run("apply", wrapper=fault("syncfs", 2))
            assert contents(ws.view) != before
            status = ws.run("recover", wrapper=fault(call, when)).status
            assert not assert_all_or_nothing(ws, before, after)
            if status == 0:
                break


def test_recovery_keeps_an_edit_made_after_the_crash(ws: Workspace) -> None:
    before, _ = prepare_small(ws)
    ws.run("apply", wrapper=fault("syncfs", 2))
    ws.host("echo mine >a")
    assert ws.run("recover").result["rolled_back"]
    assert contents(ws.view) == {**before, "a": (0o100644, b"mine\n"),
                                 "a.before-apply-1": before["a"]}


@pytest.mark.parametrize("race", ["echo mine >a", "mv d ../outside; ln -s ../outside d",
                                  "touch d/mine"])
def test_an_edit_during_apply_is_not_overwritten(ws: Workspace, race: str) -> None:
    prepare_small(ws)
    # strace stops the helper once all is staged; the script races with it, and lets it go on.
    script = f"""exec 5<&0; "$@" <&5 &
        until grep -qs 'stopped by' trace; do sleep 0.01; done
        (cd project; {race}); cp -a project raced; rm -r raced/.sandbox-apply-*
        kill -CONT $(grep -m1 'stopped by' trace | cut -d' ' -f1); wait $!"""
    stop = ["strace", "-fqotrace", "-etrace=syncfs", "-einject=syncfs:signal=STOP:when=1"]
    assert ws.run("apply", wrapper=["sh", "-c", script, "-", *stop]).error
    assert contents(ws.view) == contents(ws.root / "raced")
    assert "outside" not in race or (ws.root / "outside/b").exists()


@pytest.mark.skipif(not Path("/dev/loop-control").exists(), reason="needs loop devices")
@pytest.mark.slow
def test_a_power_cut_is_all_or_nothing(ws: Workspace) -> None:
    """A copy of a mounted image holds only what has reached the disk, as after a power cut."""
    def each(script: str) -> None:
        sh(ws.root, f"for d in project state; do {script}; done", ws.inside)

    each("truncate -s 8M $d.img; mkfs.ext4 -qb 4096 $d.img; mount -o loop $d.img $d; rmdir $d/l*")
    before, after = prepare_small(ws)
    each("sync -f $d")
    outcomes = set()
    # The kernel may also write either filesystem's journal whenever it likes.
    calls = "renameat2", "fsync", "syncfs"
    for call, early in itertools.product(calls, ("", "project", "state")):
        for when in itertools.count(1):
            status = ws.run("apply", wrapper=fault(call, when)).status
            each(f'[ $d != "{early}" ] || sync $d; cp $d.img cut; umount $d; mv cut $d.img\n'
                 "mount -o loop $d.img $d")
            applied = assert_all_or_nothing(ws, before, after)
            outcomes.add(applied)
            assert not applied or ws.run("undo").result
            if status == 0:
                assert applied
                break
    assert outcomes == {False, True}


@pytest.mark.parametrize("full", ["project", "state"])
def test_a_full_disk_changes_nothing(ws: Workspace, full: str) -> None:
    ws.start(SMALL)
    ws.guest(SMALL_WORK + "; seq 100000 >z")
    before = contents(ws.view)
    ws.host(f"mount -o remount,size={300 if full == 'project' else 900}k ../{full}")
    assert "no space left" in ws.run("apply").error
    assert contents(ws.view) == before and ws.host("ls ../state") == "changes\n"
    ws.host(f"mount -o remount,size=9m ../{full}")
    assert ws.run("apply").result
    ws.assert_is_as_guest()


REPOSITORY = """git init -qb main; mkdir d; head -c 200000 /dev/urandom >d/big
    for n in 1 2 3; do echo $n >d/f; git add .; git commit -qm $n; done; git gc -q"""
COMMITS = """for n in 4 5 4; do echo $n >d/f; echo $n >>new; git add .; git commit -qm $n; done
    git checkout -qb side main~4; echo s >s; git add .; git commit -qm s; git checkout -q main
    git merge -q --no-edit side; git tag -am tag v1; git branch old main~5; git config a.b c"""


@pytest.mark.parametrize("first, then", [
    (":", ":"), (":", "git gc -q --aggressive --prune=now"), (":", "git repack -q"),
    ("git rev-parse @~ >.git/shallow; rm -r .git/logs .git/objects/info; git gc -q --prune=now",
     "git gc -q"),
])
def test_commits_come_out_as_a_bundle(ws: Workspace, first: str, then: str) -> None:
    ws.start(f"{REPOSITORY}; {first}")
    assert "no new commits" in ws.run("bundle").error
    assert ws.guest(f"{COMMITS}; {then}")["refs"] == 5
    reply = ws.run("bundle")
    assert reply.result == {"refs": 5, "commits": 5} and len(reply.output) < 10000
    (ws.root / "bundle").write_bytes(reply.output)
    ws.host("git -c fetch.fsckObjects=1 fetch -q ../bundle 'refs/*:refs/box/*'; git fsck --strict")
    assert (ws.host("git rev-parse box/heads/main box/heads/side box/heads/old box/tags/v1")
            == sh(ws.root / "expected", "git rev-parse main side old v1"))


def test_a_bundle_of_a_new_repository_can_be_cloned(ws: Workspace) -> None:
    ws.start("")
    ws.guest(REPOSITORY)
    (ws.root / "bundle").write_bytes(ws.run("bundle").output)
    assert sh(ws.root, "git clone -q bundle clone; cat clone/d/f") == "3\n"
    ws.guest("for p in .git/objects/pack/*.pack; do truncate -s 500 $p; done")
    assert ws.run("bundle").error and ws.host("ls ../state") == "changes\n"


def test_refs_beyond_the_limit_count_as_work(ws: Workspace) -> None:
    ws.start(REPOSITORY)
    result = ws.guest("truncate -s 9M .git/packed-refs; touch a")
    assert (result["refs"], result["changes"]) == (1, 1)
    assert "limit of 8 MiB" in ws.run("bundle").error


@pytest.mark.parametrize("outwards", [False, True])
@pytest.mark.parametrize("source, destination, outcome", [
    ("f", "new", "new"), ("f", "file", "file"), ("f", "dir", "dir/f"), ("f", "new/", None),
    ("f", "no/new", None), ("f", "alias", "dir/f"), ("d", "new", "new/f"), ("d/", "new/", "new/f"),
    ("d", "file", None), ("d", "dir", "dir/d/f"), ("d/.", "dir", "dir/f"), ("d/.", "new", "new/f"),
    ("d/.", ".", "f"), ("f", "fifo", None),
])
def test_cp_follows_dockers_rules(ws: Workspace, outwards: bool, source: str, destination: str,
                                  outcome: str | None) -> None:
    sh(ws.root, "mkdir d; echo text >f; chmod 751 f; touch -d @1000 f; cp -p f d; ln -s f d/l")
    ws.host("mkdir -p dir/d; touch file dir/d/mine; ln -s dir alias; mkfifo fifo")
    before, source = contents(ws.view), f"{ws.root}/{source}"
    if outwards:
        data = subprocess.check_output([TOOLS, "pack", source])
        status = ws.extract(data, source, destination).status
    else:
        status = subprocess.run([*ws.inside, TOOLS, "unpack", f"{ws.project}/{destination}"],
                                input=ws.job("pack", {"source": source}).output).returncode
    assert status == (0 if outcome else 1)
    if outcome:
        assert ws.host(f"stat -c '%a %Y' {outcome}; cat {outcome} dir/d/mine") == "751 1000\ntext\n"
        assert ".sandbox" not in str(contents(ws.view))
    else:
        assert contents(ws.view) == before


def test_pack_copies_a_link_as_a_link(ws: Workspace) -> None:
    ws.host("ln -s nowhere link")
    assert ws.job("pack", {"source": f"{ws.project}/link"}).output.count(b"linknowhere") == 1
    assert "no such file" in ws.job("pack", {"source": f"{ws.project}/nowhere"}).error


@pytest.mark.parametrize("data, message", [
    (parcel(), "empty"),
    (parcel(record(FILE, ".profile")), "not a copy of"),
    (parcel(record(CONTENTS, "d"), record(FILE, "d/.profile")), "not a copy of"),
    (parcel(record(FOLDER, "d"), record(FILE, "d/a"), record(FILE, "e")), "also holds"),
    (parcel(record(FOLDER, "d"), record(FILE, "d/../e")), "unsafe path"),
    (parcel(record(FOLDER, "d"), record(DELETE, "d/out")), "cannot delete"),
    (parcel(record(FOLDER, "d"), record(FILE, "d/a", b"text"))[:-1], "cut short"),
    (parcel(record(FOLDER, "d"), record(FILE, "d/a", bytes(2 << 20))), "limit"),
    (parcel(record(FOLDER, "d"), record(FILE, "d/a"), record(FOLDER, "d/out"),
            record(FILE, "d/out/x")), "not a folder"),
], ids=lambda value: value if isinstance(value, str) else "")
def test_a_hostile_copy_leaves_nothing(ws: Workspace, data: bytes, message: str) -> None:
    ws.host("mkdir d other; ln -s ../other d/out")
    before = contents(ws.view)
    assert message in ws.extract(data, "/d", ".").error and contents(ws.view) == before


def test_a_copy_withholds_and_writes_through_no_link(ws: Workspace) -> None:
    ws.host("mkdir d; echo mine >file; ln -s ../file d/over; ln -s .. d/out")
    before = contents(ws.view)
    reply = ws.extract(parcel(
        record(FOLDER, "d"), record(LINK, "d/a", b"/etc"), record(LINK, "d/b", b"../file"),
        record(LINK, "d/c", b"out/file"), record(SPECIAL, "d/dev"), record(LINK, "d/ok", b"suid"),
        record(FILE, "d/over", b"new"), record(FILE, "d/suid", mode=0o6755)), "/d", ".")
    assert reply.result["withheld"] == reply.text.count("withheld: ") == 5
    assert contents(ws.view) == {**before, "d/ok": (0o120777, b"suid"),
                                 "d/over": (0o100644, b"new"), "d/suid": (0o100755, b"")}


def test_a_user_other_than_root(ws: Workspace) -> None:
    ws.start(PROJECT)
    ws.guest(WORK)
    # The test's folder and the build may be closed to others, so both are mounted elsewhere.
    shutil.copy(HELPERS / "sandbox-files", ws.root)
    ws.host(f"chown -hR 1234:1234 {ws.root}; mount --rbind {ws.root} /mnt")
    script = "exec setpriv --reuid=1234 --regid=1234 --clear-groups /mnt/sandbox-files $2"
    user = ["sh", "-c", script, "-"]
    request = {name: f"/mnt/{name}" for name in ("state", "snapshot", "project")}
    assert ws.job("apply", request, wrapper=user).result["changes"] == 0
    ws.assert_is_as_guest()


@pytest.mark.slow
def test_a_hundred_thousand_changes(ws: Workspace) -> None:
    ws.start("")
    data = parcel(*(record(FILE, f"{n:06}", b"text\n") for n in range(100000)))
    assert ws.receive(data).result["changes"] == 100000
    assert ws.run("diff", format="stat").text.endswith("100000 changes, +100000 -0\n")
    assert ws.run("apply").result["applied"] == len(os.listdir(ws.view)) == 100000
    assert ws.run("undo").result["changes"] == 100000 and not os.listdir(ws.view)
