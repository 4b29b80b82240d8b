"""Portable checkpoints: CRIU in the guest, and a restore on a fresh kernel."""

import os
import shlex
import shutil
import signal
import socket
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

import counters
import lab
import roots
from archives import BUILD, Json
from counters import ASK, PORT, QUIT, answer
from harness import MIB, Box, Node, Word, finish, read_line, wait_for

slow = pytest.mark.slow
COUNT = f"exec counter {PORT} /count"
SWAPPINESS = "/proc/sys/vm/swappiness"


@pytest.fixture(scope="module")
def root() -> Iterator[Path]:
    with TemporaryDirectory(prefix="sandboxd-counter-") as folder:
        yield counters.add_to(roots.make_busybox(Path(folder)))


@pytest.fixture(scope="module")
def home(root: Path) -> Iterator[Node]:
    with closing(Node()) as made:
        made.ok("image", "import", root, "counter")
        yield made


@pytest.fixture
def create(home: Node) -> Iterator[Callable[..., Box]]:
    """What a test creates or forks goes when it ends."""
    before = set(home.names())

    def make(name: str, *flags: Word, script: str | None = COUNT, image: str = "counter") -> Box:
        return home.create(name, *flags, image=image, script=script)

    yield make
    for name in set(home.names()) - before:
        home.ok("rm", "-f", name)


@pytest.fixture(scope="module")
def source(home: Node) -> tuple[Box, str]:
    """It had counted to 2 at its checkpoint "two". Gives its token too."""
    box = home.create("source", image="counter", script=COUNT)
    token, _ = answer(box.sh(ASK))
    box.sh(f"{ASK}; echo 7 >{SWAPPINESS}; echo kept >/dev/shm/note; rm /bin/yes").ok()
    assert home.ok("checkpoint", "--portable", "source", "two") == "two\n"
    return box, token


def fork(node: Node, reference: str, name: str, *flags: Word) -> Box:
    node.ok("fork", *flags, reference, name)
    return Box(node, name)


def checkpoint(box: Box, tag: str) -> Json:
    taken: Json = box.node.json("checkpoint", "--portable", "--json", box.name, tag)
    return taken


def tags(box: Box) -> list[str]:
    return box.node.ok("checkpoint", "ls", "-q", box.name).split()


def test_goes_on_at_another_memory_size_without_the_old_kernel(
        source: tuple[Box, str], create: Callable[..., Box]) -> None:
    original, token = source
    copy = fork(original.node, "source@two", "smaller", "--memory", "200M")
    assert [answer(copy.sh(ASK)) for _ in range(2)] == [(token, 3), (token, 4)]
    assert copy.sh("cat /count /dev/shm/note; ls /bin/yes 2>&1 || hostname").ok().splitlines() == [
        "1", "2", "3", "4", "kept", "ls: /bin/yes: No such file or directory", "source"]
    assert int(copy.sh("head -n1 /proc/meminfo").ok().split()[1]) * 1024 < 200 * MIB
    assert copy.inspect()["guest_memory"] < original.inspect()["guest_memory"]
    assert [box.sh(f"cat {SWAPPINESS}").ok() for box in (original, copy)] == ["7\n", "60\n"]
    boot = "cat /proc/sys/kernel/random/boot_id"
    assert original.sh(boot).ok() != copy.sh(boot).ok()

    copy.sh(QUIT)
    assert copy.wait()["code"] == 4
    assert "counted 4\n" in original.node.ok("logs", "smaller")
    assert answer(original.sh(ASK))[0] == token

    [dump] = original.node.records("dump", "source")
    [taken] = original.node.json("checkpoint", "ls", "--json", "source")
    [launch] = original.node.records("launch", "smaller")
    assert launch["host"]["from"]["digest"] == taken["digest"] and taken["kind"] == "portable"
    assert launch["host"]["digests"]["tools"] == dump["host"]["tools"] == taken["digests"]["tools"]


def test_goes_on_in_another_home(source: tuple[Box, str], root: Path, node: Node,
                                 tmp_path: Path) -> None:
    original, token = source
    secret = ["--passphrase-file", "-"]
    original.node.ok("checkpoint", "export", *secret, "source", "two", tmp_path / "file",
                     input=b"long enough")
    node.ok("image", "import", root, "other-name")
    cpus = str(min(os.cpu_count() or 1, 2))
    node.ok("checkpoint", "import", *secret, "--cpus", cpus, tmp_path / "file", "moved",
            input=b"long enough")
    moved = Box(node, "moved")
    assert answer(moved.sh(ASK)) == (token, 3)
    assert moved.sh("nproc").ok() == f"{cpus}\n"
    [dump] = original.node.records("dump", "source")
    assert moved.inspect()["digests"]["tools"] == dump["host"]["tools"]


def test_rollback_keeps_what_execs_left_and_the_grants_of_the_moment(
        create: Callable[..., Box], tmp_path: Path) -> None:
    for name in ("project/old", "kept", "revoked", "later"):
        (tmp_path / name).mkdir(parents=True)
        (tmp_path / name / "file").write_text(f"{name}\n")
    revoked = ["--mount", f"{tmp_path}/revoked:/revoked"]
    box = create("dev", "-u", "1000", "--workspace", tmp_path / "project", "--publish", str(PORT),
                 "--mount", f"{tmp_path}/kept:/kept:rw", *revoked, script=None)
    resolve = "nslookup -type=a {}.example.com | grep 'Address: 198.19'"
    address = box.sh(resolve.format("first")).ok()
    box.sh(f"mv old new; counter {PORT} /workspace/count 2>>/kept/log &").ok()
    box.sh("trap '' HUP; while sleep 0.3; do echo tick || exit; done &", "-t").ok()
    token, _ = answer(box.sh(ASK))
    [port] = [grant["host_port"] for grant in box.inspect()["grants"] if grant["kind"] == "publish"]
    running = box.start("echo ready; sleep 600")
    read_line(running)

    with socket.create_connection(("127.0.0.1", port), 60) as client, client.makefile() as lines:
        client.sendall(b"\n")
        assert lines.readline() == f"{token} 2\n"
        checkpoint(box, "saved")
        client.sendall(b"\n")
        assert lines.readline() == f"{token} 3\n"
        box.sh("rm -r new; touch /tmp/after").ok()
        box.node.ok("revoke", "dev", *revoked)
        box.node.ok("grant", "dev", "--mount", f"{tmp_path}/later:/later")
        box.node.ok("rollback", "dev", "saved")
    assert "rolled back" in finish(running).err

    with socket.create_connection(("127.0.0.1", port), 60) as client, client.makefile() as lines:
        client.sendall(b"\n")
        assert lines.readline() == f"{token} 3\n"
    assert box.sh("cat new/file /kept/file /later/file; ls -A /revoked; ls /tmp").ok() == (
        "project/old\nkept\nlater\n")
    assert "/revoked" not in box.sh("cat /proc/mounts").ok()
    assert box.sh(resolve.format("second")).ok() != address == box.sh(resolve.format("first")).ok()
    processes = box.sh("sleep 1; ps").ok()
    assert "echo tick" in processes and "sleep 600" not in processes
    assert "b/new/file" in box.node.ok("diff", "dev")


def test_failed_dump_leaves_the_workload_as_it_was(create: Callable[..., Box]) -> None:
    box = create("nested", "--disk", "64M")
    token, _ = answer(box.sh(ASK))
    box.sh("unshare --pid --fork sleep 600 & until pidof sleep; do :; done").ok()
    box.node.ctl("checkpoint", "--portable", "nested", "no").refused("criu:", "nested pid")
    box.sh("kill -KILL $(pidof sleep); head -c 48m /dev/zero >/filler").ok()
    box.node.ctl("checkpoint", "--portable", "nested", "no").refused("disk is full")
    assert answer(box.sh(ASK)) == (token, 2) and tags(box) == []
    box.sh("head -c 5m /dev/zero >>/filler").ok()


def test_sealed_sandbox_refuses(create: Callable[..., Box]) -> None:
    box = create("sealed", "--sealed")
    box.node.ctl("checkpoint", "--portable", "sealed", "no").refused("sealed", "not portable")
    assert box.node.records("dump", "sealed") == []


def test_damaged_dump_is_refused_before_the_guest_is_touched(create: Callable[..., Box]) -> None:
    box = create("damaged")
    token, _ = answer(box.sh(ASK))
    size = checkpoint(box, "saved")["size"]
    before = box.inspect()
    [dump] = [path for path in box.node.home.glob(f"sandboxes/{before['id']}/checkpoints/*")
              if path.stat().st_size == size]
    with open(dump, "r+b") as file:
        file.write(b"!")
    box.node.ctl("rollback", "damaged", "saved").refused("the dump of saved")
    box.node.ctl("fork", "damaged@saved", "copy").refused("the dump of saved")
    assert box.inspect()["vmm_pid"] == before["vmm_pid"] and answer(box.sh(ASK)) == (token, 2)


@pytest.mark.root
def test_host_without_criu_is_told_the_fix(node: Node) -> None:
    box = node.create("dev")
    node.ok("shutdown")
    hide = f"mount --bind /dev/null {shutil.which('criu', path='/usr/sbin:/usr/bin')}"
    finish(node.spawn("unshare", "--mount", "sh", "-ec", f'{hide}; exec "$0" ls',
                      node.build / "bin/sandboxctl")).ok()
    node.ctl("checkpoint", "--portable", "dev", "no").refused(
        "criu is not installed", "apt-get install criu")
    assert box.sh("echo alive").ok() == "alive\n"


@slow
def test_failed_rollback_brings_the_sandbox_back(create: Callable[..., Box],
                                                 tmp_path: Path) -> None:
    box = create("dev", "--mount", f"{tmp_path}:/shared:rw",
                 script=f"exec counter {PORT} /shared/f")
    token, _ = answer(box.sh(ASK))
    checkpoint(box, "one")
    box.sh(f"{ASK}; touch /after").ok()
    box.node.ctl("rollback", "dev", "one").refused("shared/f has bad size", "runs on as it was")
    assert answer(box.sh(ASK)) == (token, 3)

    box.node.ok("stop", "dev")
    box.node.ctl("rollback", "dev", "one").refused("shared/f has bad size")
    assert not list(box.node.home.glob("sandboxes/*/*.new"))
    box.node.ok("start", "dev")
    box.sh("ls /after").ok()


@slow
def test_both_kinds_follow_each_other(create: Callable[..., Box]) -> None:
    box = create("dev", script=None)
    box.sh(f"counter {PORT} /count &").ok()
    token, _ = answer(box.sh(ASK))
    for count in range(2, 6):
        flags = [] if count % 2 else ["--portable"]
        box.node.ok("checkpoint", *flags, "dev", f"at-{count}")
        box.sh(f"{ASK}; sleep 600 &").ok()
        box.node.ok("rollback", "dev", f"at-{count}")
        assert answer(box.sh(ASK + "; sleep 600 &")) == (token, count)
    box.node.ok("checkpoint", "--portable", "dev", "last")
    box.node.ok("checkpoint", "rm", "dev", "at-2", "at-3")
    box.node.ok("checkpoint", "dev", "after")
    box.node.ok("stop", "dev")
    box.node.ok("rollback", "dev", "at-4")
    assert answer(box.sh(ASK)) == (token, 4)


@slow
def test_volume_is_outside_the_checkpoint(create: Callable[..., Box]) -> None:
    box = create("dev", "--volume", "data:/data")
    token, _ = answer(box.sh(ASK))
    checkpoint(box, "one")
    box.sh(f"{ASK}; echo later >/data/file").ok()
    box.node.ok("rollback", "dev", "one")
    assert answer(box.sh(ASK)) == (token, 2) and box.sh("cat /data/file").ok() == "later\n"
    assert fork(box.node, "dev@one", "copy").sh("ls -A /data").ok() == ""


@slow
def test_most_of_the_memory_can_be_dumped_but_must_fit(create: Callable[..., Box]) -> None:
    box = create("large", "--memory", "320M", script=f"{COUNT} 170")
    token, _ = answer(box.sh(ASK))
    assert checkpoint(box, "saved")["size"] > 170 * MIB
    box.node.ctl("fork", "--memory", "180M", "large@saved", "small").refused("does not fit")
    assert "small" not in box.node.names()
    assert answer(fork(box.node, "large@saved", "same").sh(ASK)) == (token, 2)


@slow
def test_daemon_killed_during_a_dump(create: Callable[..., Box]) -> None:
    box = create("dev", script=f"{COUNT} 100")
    token, _ = answer(box.sh(ASK))
    daemon = box.node.daemon_pid()
    watcher = box.start("echo ready; until grep -q State:.t /proc/1/status; do usleep 20000; done")
    read_line(watcher)
    client = box.node.start("checkpoint", "--portable", "dev", "cut")
    finish(watcher).ok()
    os.kill(daemon, signal.SIGKILL)
    assert finish(client).status == 125
    assert answer(box.sh(ASK)) == (token, 2) and tags(box) == []
    checkpoint(box, "whole")


PYTHON = """
import asyncio, ctypes, os, pty, socket, sqlite3, subprocess
libc = ctypes.CDLL(None)
libc.shmat.restype = ctypes.c_void_p
events = libc.inotify_init1(os.O_NONBLOCK)
libc.inotify_add_watch(events, b"/etc", 0x100)
shared = libc.shmat(libc.shmget(42, 4096, 0o1600), None, 0)
ctypes.memmove(shared, b"shared", 6)
database = sqlite3.connect("/database")
database.executescript("pragma journal_mode=wal; create table visits(x)")
master, slave = pty.openpty()
subprocess.Popen(["sh"], stdin=slave, stdout=slave, start_new_session=True)

async def serve(reader, writer):
    database.executescript("insert into visits values(1)")
    os.write(master, b"echo $((6 * 7))\\n")
    while b"42" not in await asyncio.to_thread(os.read, master, 999):
        pass
    print(database.execute("select count(*) from visits").fetchone()[0],
          ctypes.string_at(shared).decode(), os.read(events, 999)[16:].strip(b"\\0").decode(),
          flush=True)
    writer.close()

async def main():
    server = await asyncio.start_unix_server(serve, "/socket")
    print("ready", flush=True)
    await server.serve_forever()

asyncio.run(main())
"""


@slow
def test_python_with_a_database_a_terminal_and_a_watch(home: Node, create: Callable[..., Box],
                                                       debian_tarball: Path) -> None:
    def visit(box: Box, name: str) -> str:
        box.sh(f"touch /etc/{name}; curl -sS --unix-socket /socket http://any/")
        return home.ok("logs", box.name).splitlines()[-1]

    home.ok("image", "import", debian_tarball, "debian")
    box = create("python", image="debian", script=f"exec python3 -c {shlex.quote(PYTHON)}")
    wait_for(lambda: home.ok("logs", "python"), "the server")
    assert visit(box, "first") == "1 shared first"
    checkpoint(box, "saved")
    assert visit(fork(home, "python@saved", "copy"), "second") == "2 shared second"


@slow
@pytest.mark.plain
def test_from_qemu_to_the_native_backend_on_kvm(root: Path, source: tuple[Box, str],
                                                tmp_path: Path) -> None:
    (tmp_path / "key").write_text("long enough")
    source[0].node.ok("checkpoint", "export", "--passphrase-file", tmp_path / "key",
                      "source", "two", tmp_path / "emulated")
    *lines, refusal = lab.run(f"""
        set -eu
        export SANDBOXD_HOME=/run/home PATH={shlex.quote(str(BUILD.resolve()))}/bin:$PATH
        visit() {{
            sandboxctl exec dev sh -c {shlex.quote(ASK)}
            sandboxctl inspect dev | grep -m2 -E '"(backend|emulated)"' | xargs
        }}
        {{
            sandboxctl image import {root} counter
            sandboxctl setup --backend qemu
            sandboxctl create --name dev --memory 256M counter counter {PORT} /count
        }} >/dev/null
        visit
        sandboxctl checkpoint --portable dev saved >/dev/null
        sandboxctl setup --backend native >/dev/null
        sandboxctl rollback dev saved
        visit
        cd {tmp_path}
        sandboxctl checkpoint import --passphrase-file key --memory 256M emulated other || true
        """).ok().splitlines()
    token = lines[0].split()[0]
    assert lines == [f"{token} 1", "backend: qemu, emulated: false,",
                     f"{token} 2", "backend: native, emulated: false,"]
    assert "cannot restore" in refusal and "criu: cpu:" in refusal
