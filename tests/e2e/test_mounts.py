"""Live mounts and live grants, from sandboxctl to a real guest and back."""

import fcntl
import os
import resource
import shlex
import signal
import sqlite3
import subprocess
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path

import pytest

from folders import GIT, commit_all, contents, fill, git
from harness import (NOBODY, Box, Node, Process, alive, children, descriptors, finish,
                     process_status, read_line, wait_for)
from killing import kill


def brokers(box: Box) -> list[int]:
    return children(box.inspect()["shim_pid"], "sandbox-broker")


def targets(box: Box) -> list[str]:
    return [grant["target"] for grant in box.node.json("grant", box.name, "--json")]


def paused(box: Box, before: str, after: str) -> Process:
    """A script that has run its first half, and runs the second when it is sent a line."""
    process = box.start(f"{before}\necho paused; read line\n{after}", "-i")
    assert read_line(process) == "paused\n"
    return process


def mounted(box: Box, folder: Path) -> Iterator[Path]:
    box.node.ok("grant", box.name, "--mount", f"{folder}:/m:rw")
    yield folder
    for target in targets(box):
        box.node.ok("revoke", box.name, "--mount", target)


@pytest.fixture
def share(box: Box, tmp_path: Path) -> Iterator[Path]:
    """A folder that is writable at /m in `box`."""
    yield from mounted(box, fill(tmp_path / "share", {"f": "text\n"}))


@pytest.fixture(scope="module")
def debian(debian_node: Node) -> Box:
    return debian_node.create("debian", "-u", "1234:1234", image="debian")


@pytest.fixture
def debian_share(debian: Box, tmp_path: Path) -> Iterator[Path]:
    """The same in `debian`, whose user is not root."""
    yield from mounted(debian, tmp_path)


def test_mounts_at_launch(shared_node: Node, tmp_path: Path) -> None:
    """Nested in either order, single files, and the command and its folder on a mount."""
    fill(tmp_path, {"log": "old\n", "setting": "fixed\n", "inner/f": "inner\n",
                    "outer/in ner/hidden": "", "outer/task": """#!/bin/sh
                        pwd; cat f /etc/deep/setting; ls
                        echo new >>/dev/termination-log; echo made >made
                        touch ../no || echo x >/etc/deep/setting || exit 7"""})
    (tmp_path / "outer/task").chmod(0o755)
    before = contents(tmp_path)
    task = shared_node.ctl(
        "run", "--mount", "inner:/app/in ner:rw", "--mount", "./outer/:/app",
        "--mount", "log:/dev/termination-log:rw", "--mount", "setting:/etc/deep/setting",
        "-u", "nobody", "-w", "/app/in ner", "busybox", "/app/task", cwd=tmp_path)
    assert (task.status, task.out) == (7, "/app/in ner\ninner\nfixed\nf\n"), task.err
    assert task.err.count("Read-only file system") == 2
    assert contents(tmp_path) == {**before, "log": "old\nnew\n", "inner/made": "made\n"}


def test_a_mount_that_cannot_be_made_is_an_error(box: Box, share: Path) -> None:
    os.mkfifo(share / "fifo")
    for mount, words in [(f"{share}/missing:/x", ["missing", "no such file"]),
                         (f"{share}/fifo:/x", ["FIFO"]),
                         (f"{share}:/m", ["already mounted", "revoke"]),
                         (f"{share}:/etc/passwd", ["/etc/passwd"]),
                         (f"{share}/f:/etc", ["/etc"]),
                         (f"{share}:/x:rx", ["rw"])]:
        box.node.ctl("grant", box.name, "--mount", mount).refused(*words)
    assert targets(box) == ["/m"] and len(brokers(box)) == 1
    box.node.run("echo ran", "--mount", f"{share}:/a", "--mount", f"{share}:/a/new").refused(
        "/a/new", "read-only")


def test_host_changes_show(box: Box, share: Path) -> None:
    fill(share, {"gone": "", "replaced": "old\n", "a/f": "moved\n"})
    look = "cd /m; find . -type f | sort; cat f replaced new b/f; stat -c %a f"
    box.sh(look)
    fill(share, {"f": "TEXT\n", "new": "new\n", "draft": "renamed over\n"})
    (share / "draft").rename(share / "replaced")
    (share / "a").rename(share / "b")
    (share / "gone").unlink()
    (share / "f").chmod(0o600)
    assert box.sh(look).ok() == (
        "./b/f\n./f\n./new\n./replaced\nTEXT\nrenamed over\nnew\nmoved\n600\n")


def test_guest_root_cannot_make_a_read_only_mount_writable(box: Box, share: Path) -> None:
    box.node.ok("grant", box.name, "--mount", f"{share}:/ro")
    before = contents(share), (share / "f").stat().st_ctime_ns
    attempts = ["echo x >>f", "touch new", "rm -f f", "mv f g", "chmod 777 f", "mkdir d"]
    result = box.sh("mount -o remount,rw /ro && grep -c ' /ro fuse rw' /proc/mounts; cd /ro; "
                    + "; ".join(attempts))
    assert (result.out, result.err.count("Read-only file system")) == ("1\n", len(attempts))
    assert (contents(share), (share / "f").stat().st_ctime_ns) == before
    denial = wait_for(lambda: box.node.records("mount.denied"), "the denial's record")[0]
    assert (denial["host"]["target"], denial["host"]["path"]) == ("/ro", f"{share}/f")


def test_nothing_outside_is_seen_and_nothing_special_is_made(box: Box, share: Path) -> None:
    fill(share.parent, {"beside": "secret"})
    (share / "up").symlink_to("../beside")
    (share / "absolute").symlink_to(share.parent / "beside")
    result = box.sh("cd /m; cat up absolute ../beside; mknod null c 1 3; chmod 6755 f")
    assert (result.out, result.err.count("No such file")) == ("", 3)
    assert not (share / "null").exists() and (share / "f").stat().st_mode & 0o7777 == 0o755


def test_a_write_waits_for_its_record(box: Box, share: Path) -> None:
    writer = paused(box, "cat /m/f >/dev/null", "echo going; echo new >/m/new")
    daemon = box.node.daemon_pid()
    os.kill(daemon, signal.SIGSTOP)
    try:
        assert writer.stdin
        writer.stdin.write(b"\n")
        assert read_line(writer) == "going\n"
        with pytest.raises(AssertionError):
            wait_for((share / "new").exists, "a write that must not come", 1)
    finally:
        os.kill(daemon, signal.SIGCONT)
    finish(writer).ok()
    assert box.node.records("mount.write")[-1]["host"] == {"target": "/m", "path": f"{share}/new"}


def test_a_write_fails_if_the_log_cannot_take_it(box: Box, share: Path) -> None:
    writer = paused(box, "", "cat /m/f; echo lost >/m/f")
    daemon, unlimited = box.node.daemon_pid(), resource.RLIM_INFINITY
    resource.prlimit(daemon, resource.RLIMIT_FSIZE, (box.node.log.stat().st_size, unlimited))
    try:
        result = finish(writer, b"\n")
    finally:
        resource.prlimit(daemon, resource.RLIMIT_FSIZE, (unlimited, unlimited))
    assert result.out == "text\n" and "Input/output error" in result.err
    assert contents(share) == {"f": "text\n"}
    box.sh("echo kept >/m/f").ok()
    assert box.node.records("mount.write")[-1]["host"]["path"] == f"{share}/f"


def test_revoking_ends_open_handles_and_mappings(debian: Box, debian_share: Path) -> None:
    fill(debian_share, {"f": "a" * 8192})
    holder = debian.node.start("exec", "-i", debian.name, "python3", "-uc", """if True:
        import errno, mmap, os
        fd, folder = os.open("/m/f", os.O_RDWR), os.open("/m", os.O_RDONLY)
        pages = mmap.mmap(fd, 0)
        print(os.read(fd, 1), pages[0], os.listdir(folder))
        pages[0] = 98
        input()
        for use in (lambda: os.pread(fd, 1, 0), lambda: os.write(fd, b"b"),
                    lambda: os.listdir(folder), lambda: os.open("f", 0, dir_fd=folder)):
            try:
                print(use())
            except OSError as error:
                print(errno.errorcode[error.errno])
        print(pages[0])""")
    assert read_line(holder) == "b'a' 97 ['f']\n"
    [broker] = brokers(debian)
    debian.node.ok("revoke", debian.name, "--mount", f"{debian_share}:/m")
    assert not alive(broker)
    revoked = contents(debian_share)

    result = finish(holder, b"\n")
    assert (result.out, result.status) == ("ENOTCONN\n" * 4, 128 + signal.SIGBUS)
    assert contents(debian_share) == revoked and debian.sh("ls -A /m").ok() == ""
    assert debian.node.records("revoke")[-1]["host"]["reason"] == "revoked"
    debian.node.ctl("revoke", debian.name, "--mount", "/m").refused("has no grant")


def test_revoking_an_outer_mount_leaves_the_list_true(box: Box, share: Path) -> None:
    inner = fill(share.parent / "inner", {"f": "inner"})
    box.node.ok("grant", box.name, "--mount", f"{inner}:/m/sub")
    assert box.sh("cat /m/sub/f").ok() == "inner"
    if box.node.ctl("revoke", box.name, "--mount", "/m").status == 0:
        assert box.sh("cat /m/f").status == 1
    assert ("/m/sub" in targets(box)) == (box.sh("cat /m/sub/f").out == "inner")


def test_a_killed_broker_ends_its_mount_and_no_other(box: Box, share: Path) -> None:
    [broker] = brokers(box)
    box.node.ok("grant", box.name, "--mount", f"{share}:/other")
    holder = paused(box, "exec 3</m/f", "cat <&3")
    kill(broker)
    wait_for(lambda: targets(box) == ["/other"], "the grant to go")
    assert "not connected" in finish(holder, b"\n").err
    assert "broker" in box.node.records("revoke")[-1]["host"]["reason"]
    box.node.ok("grant", box.name, "--mount", f"{share}:/m")
    assert box.sh("cat /m/f /other/f").ok() == "text\ntext\n"


@pytest.mark.root
def test_the_broker_s_jail(box: Box, share: Path) -> None:
    box.node.ok("grant", box.name, "--mount", f"{share}:/ro")
    vmm = box.inspect()["vmm_pid"]
    for broker, access in zip(brokers(box), ("rw", "ro"), strict=True):
        proc, status = Path(f"/proc/{broker}"), process_status(broker)
        assert (status["Seccomp"], status["NoNewPrivs"]) == ("2", "1")
        for name in ("mnt", "net", "pid", "ipc", "uts"):
            assert os.readlink(proc / "ns" / name) != os.readlink(f"/proc/self/ns/{name}")
        assert list(contents(proc / "root").values()) == ["text\n"]
        mounts = [line.split() for line in (proc / "mountinfo").read_text().splitlines()]
        assert len(mounts) == 2 and {access, "nosuid", "nodev"} <= set(mounts[1][5].split(","))
        assert not [path for path in descriptors(broker) if str(box.node.home) in path]
        assert (proc / "cgroup").read_text() == Path(f"/proc/{vmm}/cgroup").read_text()
        # Root's broker keeps only what lets it use files that other users own.
        chown, dac_override, fowner = 1 << 0, 1 << 1, 1 << 3
        assert int(status["CapPrm"], 16) & ~(chown | dac_override | fowner) == 0


def test_grants_end_with_the_daemon_away_and_stay_ended(node: Node, tmp_path: Path) -> None:
    fill(tmp_path, {"f": "text\n"})
    box = node.create("dev", *(f"--mount={tmp_path}:/{name}" for name in ("kept", "revoked")))
    holder = paused(box, "exec 3</revoked/f", "cat <&3")
    kill(node.daemon_pid())
    node.ok("revoke", "dev", "--mount", "/revoked")
    assert "not connected" in finish(holder, b"\n").err

    node.ok("grant", "dev", "--mount", f"{tmp_path}:/added")
    node.ok("grant", "dev", "--mount", f"{tmp_path}:/brief", "--for", "3s")
    brief = brokers(box)[-1]
    kill(node.daemon_pid())
    wait_for(lambda: list(node.home.glob("spool/*.json")), "the expiry's record")
    assert not alive(brief) and "sandboxd" not in node.processes().values()
    assert [(record["host"]["grant"]["target"], record["host"]["reason"], "happened" in record)
            for record in node.records("revoke")] == [
        ("/revoked", "revoked", False), ("/brief", "expired", True)]

    node.ok("stop", "dev")
    node.ok("shutdown")
    node.ok("start", "dev")
    assert targets(box) == ["/kept", "/added"]
    assert box.sh("ls /*/f").ok() == "/added/f\n/kept/f\n"
    node.ok("audit", "verify")


def test_a_grant_can_be_revoked_while_stopped(shared_node: Node, tmp_path: Path) -> None:
    source = fill(tmp_path / "source", {})
    box = shared_node.create("stopped", "--mount", f"{source}:/m:rw")
    shared_node.ok("stop", box.name)
    source.rmdir()
    source.symlink_to("/etc")
    shared_node.ctl("start", box.name).refused("/etc is a system folder")
    shared_node.ok("revoke", box.name, "--mount", "/m")
    shared_node.ok("start", box.name)
    assert targets(box) == [] and len(shared_node.records("revoke", box.name)) == 1
    shared_node.ok("rm", "-f", box.name)


def test_git_make_and_tar(debian: Box, debian_share: Path) -> None:
    commit_all(fill(debian_share, {"in": "one\n", ".gitignore": "out\n",
                                   "Makefile": "out: in\n\tcp in out\n"}))
    debian.sh(f"""set -e; git() {{ command {shlex.join(GIT[:5])} "$@"; }}
        make; make -q; echo two >>in; ! make -q || exit 1; make
        mkdir a b; echo data >a/f; ln a/f a/hard; ln -s f a/soft; touch -d 2001-02-03 a/f
        tar cf - a | tar xpf - -C b; test b/a/f -ef b/a/hard
        git checkout -qb work; git add -A; git commit -qm second; git gc -q""", "-w", "/m").ok()
    assert git(debian_share, "log", "--format=%s") == "second\nfirst\n"
    assert git(debian_share, "status", "--porcelain") == git(debian_share, "fsck") == ""
    assert (debian_share / "out").read_text() == "one\ntwo\n"
    assert contents(debian_share / "b/a") == {"f": "data\n", "hard": "data\n", "soft": "-> f"}
    assert (debian_share / "b/a/f").stat().st_mtime == 981158400


@pytest.mark.parametrize("journal", ["delete", "wal"])
def test_sqlite_with_two_writers(debian: Box, debian_share: Path, journal: str) -> None:
    debian.sh(f"""set -e; sqlite3 db 'pragma journal_mode={journal}; create table t(n)'
        add() {{ seq -f 'insert into t values(%g);' 20 | sqlite3 -cmd '.timeout 100000' db; }}
        add & add; wait $!""", "-w", "/m").ok()
    with closing(sqlite3.connect(debian_share / "db")) as db:
        assert db.execute("pragma integrity_check").fetchall() == [("ok",)]
        assert db.execute("select count(*), sum(n) from t").fetchone() == (40, 420)


def test_shared_mappings_and_locks(debian: Box, debian_share: Path) -> None:
    fill(debian_share, {"f": "....."})
    with open(debian_share / "f", "r+") as held:
        fcntl.lockf(held, fcntl.LOCK_EX)
        guest = debian.node.start("exec", "-i", debian.name, "python3", "-uc", """if True:
            import fcntl, mmap, os
            fd = os.open("/m/f", os.O_RDWR)
            try:
                fcntl.lockf(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except OSError:
                print("held by the host")
            fcntl.lockf(fd, fcntl.LOCK_EX)
            fcntl.flock(fd, fcntl.LOCK_EX)
            pages = mmap.mmap(fd, 0)
            if os.fork() == 0:
                mmap.mmap(fd, 0)[4:] = b"c"
                os._exit(0)
            os.wait()
            pages[3:4] = b"p"
            pages.flush()
            print(pages[:].decode())
            input()""")
        assert read_line(guest) == "held by the host\n"
        held.write("h")
    assert read_line(guest) == "h..pc\n"
    with open(debian_share / "f", "r+") as wanted:
        assert wanted.read() == "h..pc"
        with pytest.raises(BlockingIOError):
            fcntl.flock(wanted, fcntl.LOCK_SH | fcntl.LOCK_NB)
        finish(guest, b"\n").ok()
        fcntl.flock(wanted, fcntl.LOCK_EX)


@pytest.mark.plain
def test_a_guest_with_full_memory_can_write_heavily(shared_node: Node, tmp_path: Path) -> None:
    """The host's cache of what the broker writes is charged to the sandbox."""
    task = shared_node.run("""set -e
        dd if=/dev/zero of=/tmp/cached bs=1M count=80
        dd if=/dev/zero of=/m/big bs=1M count=250
        cd /m; seq 200 | xargs touch""",
                           "--memory", "160M", "--mount", f"{tmp_path}:/m:rw")
    task.ok()
    assert (tmp_path / "big").stat().st_size == 250 << 20
    (tmp_path / "big").unlink()


@pytest.mark.root
def test_without_root(build_copy: Path, make_node: Callable[..., Node]) -> None:
    node = make_node(build_copy, NOBODY)
    share = fill(node.scratch / "share", {"public": "public\n", "private": "private\n"})
    os.chown(share, NOBODY, NOBODY)
    (share / "private").chmod(0o600)
    box = node.create("dev", "--mount", "share:/m:rw")
    result = box.sh("cd /m; cat public private; echo x >public; mkdir d; echo new >d/new")
    assert (result.out, result.err.count("Permission denied")) == ("public\n", 2)
    assert ((share / "d/new").read_text(), (share / "d/new").stat().st_uid) == ("new\n", NOBODY)
    node.ok("revoke", "dev", "--mount", "/m")
    assert box.sh("cat /m/public").status == 1


@pytest.mark.root
def test_a_revocation_that_cannot_be_stored_says_so(node: Node, tmp_path: Path) -> None:
    box = node.create("stuck", "--mount", f"{fill(tmp_path, {'f': 'text'})}:/m")
    stored = node.home / f"sandboxes/{box.inspect()['id']}/grants.json"
    if subprocess.run(["chattr", "+i", stored]).returncode != 0:
        pytest.skip("needs a filesystem with immutable files")
    try:
        node.ctl("revoke", "stuck", "--mount", "/m").refused("would have it again")
        assert box.sh("cat /m/f").status == 1
        node.ok("stop", "-t", "0s", "stuck")
        node.ctl("revoke", "stuck", "--mount", "/m").refused("stored grants")
    finally:
        subprocess.run(["chattr", "-i", stored], check=True)
    node.ok("revoke", "stuck", "--mount", "/m")
    node.ok("start", "stuck")
    assert targets(box) == []
