"""Plays the shim and a misbehaving guest against the real file broker."""
import fcntl
import os
import random
import resource
import select
import shutil
import socket
import stat
import struct
import subprocess
import tempfile
import threading
from collections.abc import Callable, Iterator
from errno import (EACCES, EAGAIN, EBADF, EEXIST, EINTR, EINVAL, EIO, ELOOP, ENAMETOOLONG, ENFILE,
                   ENOENT, ENOLCK, ENOSYS, ENOTDIR, EOPNOTSUPP, EPERM, EROFS, ESTALE)
from pathlib import Path
from struct import pack

import pytest

BUILD = Path(os.environ.get("SANDBOXD_BUILD", Path(__file__).parents[2] / "build"))
PROGRAM = BUILD / "lib/sandboxd/sandbox-broker"
LOOKUP, FORGET, GETATTR, SETATTR, READLINK, SYMLINK = range(1, 7)
MKNOD, MKDIR, UNLINK, RMDIR, RENAME, LINK, OPEN, READ, WRITE, STATFS, RELEASE = range(8, 19)
SETXATTR, GETXATTR, LISTXATTR, REMOVEXATTR, FLUSH, INIT = range(21, 27)
GETLK, SETLK, SETLKW, ACCESS, CREATE, INTERRUPT = range(31, 37)
IOCTL, BATCH_FORGET, FALLOCATE, READDIRPLUS, RENAME2 = 39, 42, 43, 44, 45
INVAL_INODE, INVAL_ENTRY, BARRIER = 2, 3, 0x1000
READY, FAILED, FIRST_READ, MAY_WRITE, DENIED = range(1, 6)
YES, NO, NOT_NOW = range(1, 4)
ROOT, END, NOBODY = 1, 2**63 - 1, 65534
INIT_BODY = pack("4I48x", 7, 41, 0, 0xffffffff)
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs root")


def text(*names: str) -> bytes:
    return b"".join(name.encode() + b"\0" for name in names)


def frame(opcode: int, node: int, body: bytes, unique: int = 1) -> bytes:
    return pack("IIQQII8x", 40 + len(body), opcode, unique, node, 77, 88) + body


def setattr_body(mode: int | None = None, size: int | None = None, uid: int | None = None) -> bytes:
    valid = (mode is not None) | (uid is not None) * 6 | (size is not None) * 8
    return pack("I12xQ44xI4xII4x", valid, size or 0, mode or 0, uid or 0, uid or 0)


def lock_body(handle: int, owner: int, kind: int, start: int = 0, end: int = END,
              flock: bool = False) -> bytes:
    return pack("4Q3I4x", handle, owner, start, end, kind, 5, flock)


class Broker:
    """One broker and both of its peers. A request that is refused raises OSError."""

    def __init__(self, source: Path, mode: str, files: int, user: int | None) -> None:
        self.guest, guest_end = socket.socketpair()
        self.shim, shim_end = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self.said: list[tuple[int, int, str]] = []
        self.notices: list[tuple[int, bytes]] = []
        self.verdict: Callable[[str], int] = lambda path: YES
        self.unique = 1

        def prepare() -> None:
            for fd, end in enumerate([fcntl.fcntl(s, fcntl.F_DUPFD, 10)
                                      for s in (guest_end, shim_end)], 3):
                os.dup2(end, fd)
            ceiling = min(files, resource.getrlimit(resource.RLIMIT_NOFILE)[1])
            resource.setrlimit(resource.RLIMIT_NOFILE, (ceiling, ceiling))

        program = shutil.copy(PROGRAM, source.parent) if user else PROGRAM
        with guest_end, shim_end:
            self.process = subprocess.Popen([program, mode, source], preexec_fn=prepare, text=True,
                                            close_fds=False, stderr=subprocess.PIPE, user=user,
                                            group=user)
        self.guest.settimeout(20)
        self.shim.settimeout(20)
        self.hear()

    def hear(self) -> None:
        kind, value, path = struct.unpack("II4096s", self.shim.recv(8192))
        self.said.append((kind, value, os.fsdecode(path.rstrip(b"\0"))))
        if kind == MAY_WRITE:
            self.shim.send(pack("I", self.verdict(self.said[-1][2])))

    def asked(self) -> list[str]:
        return [path for kind, _, path in self.said if kind == MAY_WRITE]

    def receive(self, size: int) -> bytes:
        data = b""
        while len(data) < size:
            if self.shim in select.select([self.shim, self.guest], [], [], 20)[0]:
                self.hear()
            else:
                part = self.guest.recv(size - len(data))
                assert part, "the broker has ended"
                data += part
        return data

    def send(self, opcode: int, node: int, body: bytes = b"") -> int:
        self.unique += 1
        self.guest.sendall(frame(opcode, node, body, self.unique))
        return self.unique

    def reply(self, expected: int) -> bytes:
        while True:
            length, code, unique = struct.unpack("IiQ", self.receive(16))
            body = self.receive(length - 16)
            if unique:
                assert unique == expected
                if code:
                    raise OSError(-code, os.strerror(-code))
                return body
            self.notices.append((code, body))

    def call(self, opcode: int, node: int, body: bytes = b"") -> bytes:
        return self.reply(self.send(opcode, node, body))

    def error(self, opcode: int, node: int, body: bytes = b"") -> int | None:
        try:
            self.call(opcode, node, body)
        except OSError as error:
            return error.errno
        return 0

    def find(self, path: str, node: int = ROOT) -> int:
        for name in path.split("/"):
            node = struct.unpack_from("Q", self.call(LOOKUP, node, text(name)))[0]
        return node

    def open(self, node: int, flags: int = os.O_RDWR) -> int:
        return int(struct.unpack_from("Q", self.call(OPEN, node, pack("I4x", flags)))[0])

    def create(self, folder: int, name: str, mode: int = 0o644) -> tuple[int, int]:
        reply = self.call(CREATE, folder, pack("II8x", os.O_RDWR, mode) + text(name))
        return struct.unpack_from("Q", reply)[0], struct.unpack_from("Q", reply, 128)[0]

    def read(self, node: int, handle: int, size: int = 4096) -> bytes:
        return self.call(READ, node, pack("QQI20x", handle, 0, size))

    def write(self, node: int, handle: int, data: bytes, flags: int = 0) -> int | None:
        return self.error(WRITE, node, pack("QQI12xI4x", handle, 0, len(data), flags) + data)

    def listing(self, node: int) -> dict[str, int]:
        found, offset = {}, 0
        while data := self.call(READDIRPLUS, node, pack("QQI20x", 0, offset, 4096)):
            while data:
                child, offset, length = struct.unpack_from("Q128xQI", data)
                found[data[152:152 + length].decode()] = child
                data = data[152 + (length + 7) // 8 * 8:]
        return found

    def invalidated(self) -> set[int | str]:
        """The nodes and names invalidated since the last call. Events go before requests."""
        self.call(STATFS, ROOT)
        notices, self.notices = self.notices, []
        return {struct.unpack_from("Q", body)[0] if code == INVAL_INODE else body[16:-1].decode()
                for code, body in notices if code != BARRIER}


class Site:
    """A folder to share, with a canary beside it."""

    def __init__(self, top: Path) -> None:
        self.top, self.share, self.canary = top, top / "share", top / "canary"
        self.file = self.share / "file"
        self.brokers: list[Broker] = []
        (self.share / "folder").mkdir(parents=True)
        self.file.write_text("inside")
        self.canary.write_text("secret")

    def start(self, mode: str = "rw", source: Path | None = None, files: int = 1024,
              user: int | None = None, init: bool = True) -> Broker:
        self.brokers.append(Broker(source or self.share, mode, files, user))
        if init:
            self.brokers[-1].call(INIT, 0, INIT_BODY)
        return self.brokers[-1]


def state(*paths: Path) -> list[tuple[int, int]]:
    return [(path.lstat().st_ctime_ns, path.lstat().st_size) for path in paths]


@pytest.fixture
def site() -> Iterator[Site]:
    with tempfile.TemporaryDirectory() as top:
        site = Site(Path(top).resolve())
        before = state(site.canary)
        yield site
        for broker in site.brokers:
            broker.guest.close()
            if broker.process.returncode is None:
                assert (broker.process.communicate(timeout=20)[1], broker.process.wait()) == ("", 0)
            broker.shim.close()
        assert state(site.canary) == before


@pytest.mark.parametrize("name, code", [("gone", ENOENT), ("link", ELOOP), ("link/folder", ELOOP),
                                        ("fifo", EINVAL)])
def test_bad_source_is_refused(site: Site, name: str, code: int) -> None:
    (site.top / "link").symlink_to(site.share)
    os.mkfifo(site.top / "fifo")
    broker = site.start(source=site.top / name, init=False)
    assert broker.said[0][:2] == (FAILED, code) and name in broker.said[0][2]
    assert broker.process.wait(20) == 1
    assert site.start().said == [(READY, 1, "")]


def test_is_jailed_when_ready_and_ends_with_the_shim(site: Site) -> None:
    broker = site.start("ro", init=False)
    process = Path(f"/proc/{broker.process.pid}")
    assert "Seccomp:\t2" in (process / "status").read_text()
    mounts = [line.split()[4:6] for line in (process / "mountinfo").read_text().splitlines()]
    assert [path for path, _ in mounts] == ["/", "/source"]
    assert mounts[1][1].startswith("ro,nosuid,nodev,noexec")
    broker.shim.close()
    assert broker.process.wait(20) == 0


def changes(file: int, handle: int) -> list[tuple[int, int, bytes]]:
    return [
        (OPEN, file, pack("I4x", os.O_WRONLY)), (OPEN, file, pack("I4x", os.O_TRUNC)),
        (WRITE, file, pack("QQI20x", handle, 0, 1) + b"x"),
        (FALLOCATE, file, pack("QQQ8x", handle, 0, 9)),
        (SETATTR, file, setattr_body(mode=0o600)), (SETATTR, file, setattr_body(size=1)),
        (SETXATTR, file, pack("I4x", 1) + text("user.a") + b"v"),
        (REMOVEXATTR, file, text("user.a")),
        (CREATE, ROOT, pack("II8x", os.O_RDONLY, 0o644) + text("a")),
        (MKNOD, ROOT, pack("I12x", stat.S_IFIFO) + text("b")),
        (MKDIR, ROOT, pack("I4x", 0o755) + text("c")), (SYMLINK, ROOT, text("d", "file")),
        (LINK, ROOT, pack("Q", file) + text("e")), (RMDIR, ROOT, text("folder")),
        (RENAME, ROOT, pack("Q", ROOT) + text("file", "f")),
        (RENAME2, ROOT, pack("Q8x", ROOT) + text("f", "file")), (UNLINK, ROOT, text("file")),
    ]


@pytest.mark.parametrize("mode, verdict, codes", [("ro", YES, {EROFS}), ("rw", YES, {0}),
                                                  ("rw", NO, {EACCES, EBADF}),
                                                  ("rw", NOT_NOW, {EIO, EBADF})])
def test_no_change_without_consent(site: Site, mode: str, verdict: int, codes: set[int]) -> None:
    broker = site.start(mode)
    broker.verdict = lambda path: verdict
    before = state(site.share, site.file)
    file = broker.find("file")
    handle = broker.open(file, os.O_RDWR if codes == {0} else os.O_RDONLY)
    assert {broker.error(*change) for change in changes(file, handle)} == codes
    if codes == {0}:
        assert broker.asked() == ["file", "a", "b", "c", "d", "e", "folder", "f"]
    else:
        assert state(site.share, site.file) == before
        assert min(broker.asked().count("file"), 2) == {YES: 0, NO: 1, NOT_NOW: 2}[verdict]


def test_consent_comes_first_and_follows_renames(site: Site) -> None:
    broker = site.start()
    broker.verdict = lambda path: NO if path == "moved/new" or (site.share / path).exists() else YES
    node, handle = broker.create(broker.find("folder"), "new")
    assert broker.write(node, handle, b"one") == 0
    (site.share / "folder").rename(site.share / "moved")
    assert broker.write(node, handle, b"two") == EACCES
    assert broker.asked() == ["folder/new", "moved/new"]
    assert (site.share / "moved/new").read_text() == "one"


def test_reads_are_reported_once_and_denials_are_counted(site: Site) -> None:
    broker = site.start("ro")
    for _ in range(200):
        assert broker.error(UNLINK, ROOT, text("file")) == EROFS
    while sum(count for _, count, _ in broker.said[1:]) < 200:
        broker.hear()
    assert {(kind, path) for kind, _, path in broker.said[1:]} == {(DENIED, "file")}
    assert len(broker.said) < 20
    file = broker.find("file")
    assert broker.read(file, broker.open(file, os.O_RDONLY)) == b"inside"
    assert [kind for kind, _, _ in broker.said].count(FIRST_READ) == 1


def test_a_name_is_one_component(site: Site) -> None:
    broker = site.start()
    file = broker.find("file")
    for name in ["..", ".", "", "../canary", "folder/x", str(site.canary), "x" * 256, "x" * 255]:
        code = {256: ENAMETOOLONG, 255: 0}.get(len(name), EINVAL)
        for opcode, body in [(LOOKUP, text(name)), (SYMLINK, text(name, "t")), (UNLINK, text(name)),
                             (MKDIR, bytes(8) + text(name)), (RMDIR, text(name)),
                             (LINK, pack("Q", file) + text(name)),
                             (CREATE, bytes(16) + text(name)),
                             (RENAME, pack("Q", ROOT) + text(name, "y")),
                             (RENAME, pack("Q", ROOT) + text("y", name))]:
            assert broker.error(opcode, ROOT, body) == code
    assert broker.listing(ROOT)[".."] == 0


@pytest.mark.parametrize("target", ["../canary", "..", "file", "folder", "/source/file"])
def test_links_are_never_followed(site: Site, target: str) -> None:
    broker = site.start()
    before = state(site.file)
    broker.call(SYMLINK, ROOT, text("link", target))
    link = broker.find("link")
    assert broker.call(READLINK, link) == target.encode()
    assert broker.error(OPEN, link, bytes(8)) == EPERM
    assert broker.error(LOOKUP, link, text("canary")) == ENOTDIR
    assert broker.error(READDIRPLUS, link, pack("QQI20x", 0, 0, 4096)) == ENOTDIR
    assert broker.error(SETATTR, link, setattr_body(mode=0o777)) == EOPNOTSUPP
    assert broker.error(SETATTR, link, setattr_body(size=0)) == EINVAL
    assert broker.error(CREATE, ROOT, pack("I12x", os.O_RDWR | os.O_TRUNC) + text("link")) == ESTALE
    broker.call(LINK, ROOT, pack("Q", link) + text("second"))
    assert (site.share / "second").is_symlink() and state(site.file) == before


def test_what_is_moved_out_is_out_of_reach(site: Site) -> None:
    broker = site.start()
    site.file.rename(site.share / "folder/file")
    folder, file = broker.find("folder"), broker.find("folder/file")
    broker.open(file, os.O_RDONLY)
    (site.share / "folder").rename(site.top / "out")
    (site.share / "folder").symlink_to("../out")
    probes = [(LOOKUP, folder, text("file")), (MKDIR, folder, bytes(8) + text("new")),
              (OPEN, file, pack("I4x", os.O_RDWR)), (SETATTR, file, setattr_body(mode=0o666)),
              (LINK, ROOT, pack("Q", file) + text("back"))]
    assert {broker.error(*probe) for probe in probes} == {ESTALE}
    (site.top / "out").rename(site.share / "home")
    assert {broker.error(*probe) for probe in probes} == {0}


def test_rename_race_leads_nowhere(site: Site) -> None:
    broker, rival = site.start(), site.start()
    (site.share / "folder/canary").write_text("inside")
    (site.share / "link").symlink_to("..")
    folder, seen, stop = broker.find("folder"), set(), threading.Event()

    def swap() -> None:
        while not stop.is_set():
            rival.call(RENAME2, ROOT, pack("QI4x", ROOT, 2) + text("folder", "link"))

    thread = threading.Thread(target=swap)
    thread.start()
    try:
        for _ in range(500):
            try:
                node = broker.find("canary", folder)
                seen.add(broker.read(node, broker.open(node)))
            except OSError as error:
                assert error.errno == ESTALE
    finally:
        stop.set()
        thread.join()
    assert seen == {b"inside"} and rival.unique > 10


def test_nothing_privileged_is_made(site: Site) -> None:
    broker = site.start()
    file = broker.find("file")
    broker.create(ROOT, "created", 0o6755)
    broker.call(MKNOD, ROOT, pack("I12x", stat.S_IFREG | 0o6755) + text("made"))
    broker.call(SETATTR, file, setattr_body(mode=0o6755))
    for name in "created", "made", "file":
        assert stat.S_IMODE((site.share / name).stat().st_mode) == 0o755
    for kind in stat.S_IFCHR, stat.S_IFBLK, stat.S_IFSOCK, stat.S_IFIFO:
        code = broker.error(MKNOD, ROOT, pack("I12x", kind | 0o600) + text("node"))
        assert code == (0 if kind == stat.S_IFIFO else EPERM)
    for flags, code in (4, EINVAL), (1, EEXIST), (2, 0):  # whiteout, no replace, exchange
        assert broker.error(RENAME2, ROOT, pack("QI4x", ROOT, flags) + text("made", "node")) == code
    for name in "security.capability", "trusted.a", "system.posix_acl_access", "user.a":
        code = 0 if name == "user.a" else EOPNOTSUPP
        assert broker.error(SETXATTR, file, pack("I4x", 1) + text(name) + b"v") == code
        assert broker.error(GETXATTR, file, pack("I4x", 9) + text(name)) == code
    assert broker.call(LISTXATTR, file, pack("I4x", 99)) == text("user.a")


@pytest.mark.parametrize("change", range(1, 6))
@pytest.mark.parametrize("bit", [stat.S_ISUID, stat.S_ISGID])
def test_changing_a_setuid_file_clears_the_bit(site: Site, change: int, bit: int) -> None:
    broker = site.start()
    file = broker.find("file")
    handle = broker.open(file)
    site.file.chmod(bit | 0o744)
    assert broker.error(LINK, ROOT, pack("Q", file) + text("copy")) == EPERM
    assert site.file.stat().st_mode & bit
    broker.call(*changes(file, handle)[change])
    assert not site.file.stat().st_mode & bit
    assert broker.error(LINK, ROOT, pack("Q", file) + text("copy")) == 0


@as_root
def test_file_capabilities_are_hidden_and_lost_on_writing(site: Site) -> None:
    os.setxattr(site.file, "security.capability", pack("5I", 0x2000000, 1 << 13, 0, 0, 0))
    broker = site.start()
    file = broker.find("file")
    assert broker.call(LISTXATTR, file, pack("I4x", 99)) == b""
    assert broker.error(LINK, ROOT, pack("Q", file) + text("copy")) == EPERM
    assert broker.write(file, broker.open(file), b"x") == 0
    assert "security.capability" not in os.listxattr(site.file)


def test_fifos_and_sockets_are_never_opened(site: Site) -> None:
    broker, fifo = site.start(), site.share / "fifo"
    os.mkfifo(fifo)
    with socket.socket(socket.AF_UNIX) as server, open(os.open(fifo, os.O_NONBLOCK)) as reader:
        server.bind(str(site.share / "socket"))
        hangups = select.poll()  # a writer that came and went leaves a hangup
        hangups.register(reader)
        for name in "fifo", "socket":
            assert broker.error(OPEN, broker.find(name), pack("I4x", os.O_WRONLY)) == EPERM
            assert broker.error(CREATE, ROOT, pack("I12x", os.O_WRONLY) + text(name)) == ESTALE
        assert broker.error(SETATTR, broker.find("socket"), setattr_body(mode=0o777)) == EPERM
        file = broker.find("file")
        fifo.rename(site.file)
        assert broker.error(OPEN, file, pack("I4x", os.O_WRONLY)) == ESTALE
        assert not hangups.poll(0)
        os.close(os.open(site.file, os.O_WRONLY))
        assert hangups.poll(0)


@as_root
@pytest.mark.parametrize("user", [None, NOBODY])
def test_new_files_belong_to_the_folders_owner(site: Site, user: int | None) -> None:
    site.top.chmod(0o755)
    os.chown(site.share, NOBODY, NOBODY)
    broker = site.start(user=user)
    node, _ = broker.create(ROOT, "a", 0)
    for made in (MKDIR, ROOT, bytes(8) + text("b")), (CREATE, ROOT, bytes(16) + text(".git")):
        assert struct.unpack_from("II", broker.call(*made), 108) == (77, 88)
    broker.call(SYMLINK, ROOT, text("c", "a"))
    shown = broker.call(SETATTR, node, setattr_body(mode=0o640, uid=0))
    assert struct.unpack_from("I4xII", shown, 76) == (stat.S_IFREG | 0o640, NOBODY, NOBODY)
    assert {(site.share / name).lstat()[4:6] for name in "abc"} == {(NOBODY, NOBODY)}
    assert broker.error(OPEN, broker.find("file"), pack("I4x", os.O_RDWR)) == (user and EACCES or 0)


def test_single_file_takes_appends_from_both_sides(site: Site) -> None:
    broker = site.start(source=site.file)
    handle = broker.open(ROOT, os.O_WRONLY | os.O_APPEND)
    with site.file.open("a") as host:
        host.write(" host")
    assert broker.invalidated() == {ROOT}
    assert broker.write(ROOT, handle, b" guest", os.O_APPEND) == 0
    assert site.file.read_text() == "inside host guest"
    assert broker.said == [(READY, 2, ""), (MAY_WRITE, 0, ".")]
    assert broker.error(LOOKUP, ROOT, text("folder")) == ENOTDIR


def test_ids_are_checked_and_handles_are_bounded(site: Site) -> None:
    broker = site.start(files=64)
    file = broker.find("file")
    handles = [broker.open(file, os.O_RDONLY)]
    assert broker.write(file, handles[0], b"x") == EBADF
    assert broker.error(READ, ROOT, pack("QQI20x", handles[0], 0, 1)) == EBADF
    assert broker.error(READ, file, pack("QQI20x", handles[0], 0, 2**20 + 1)) == EINVAL
    assert broker.error(GETATTR, file + 2**32, bytes(16)) == ESTALE
    assert broker.error(IOCTL, file, bytes(32)) == broker.error(9999, file) == ENOSYS
    with pytest.raises(OSError, match=os.strerror(ENFILE)):
        while len(handles) < 64:
            handles.append(broker.open(file))
    assert broker.error(CREATE, ROOT, bytes(16) + text("new")) == ENFILE
    assert broker.find("new") == 0
    broker.call(RELEASE, file, pack("Q16x", handles.pop()))
    broker.create(ROOT, "new")
    broker.call(UNLINK, ROOT, text("file"))
    assert broker.read(file, handles[0]) == b"inside"
    broker.send(FORGET, file, pack("Q", 2**64 - 1))
    assert broker.error(GETATTR, file, bytes(16)) == ESTALE


def test_files_need_no_descriptors_and_paths_are_bounded(site: Site) -> None:
    for number in range(3000):
        (site.share / f"folder/{number}").touch()
    broker = site.start(files=32)
    nodes = broker.listing(broker.find("folder"))
    assert len(set(nodes.values())) == 3001
    assert all(broker.error(GETATTR, node, bytes(16)) == 0 for node in nodes.values() if node)
    node, body = ROOT, pack("I4x", 0o755) + text("d" * 255)
    for _ in range(16):
        node = struct.unpack_from("Q", broker.call(MKDIR, node, body))[0]
    assert broker.error(MKDIR, node, body) == ENAMETOOLONG


def test_host_changes_invalidate_and_the_guests_own_do_not(site: Site) -> None:
    broker = site.start()
    file, folder = broker.find("file"), broker.find("folder")
    assert struct.unpack_from("Q8xQ", broker.call(LOOKUP, folder, text("new"))) == (0, 3600)
    assert broker.write(file, broker.open(file), b"guest") == 0
    node, handle = broker.create(folder, "a")
    broker.call(RELEASE, node, pack("Q16x", handle))
    broker.call(RENAME, folder, pack("Q", ROOT) + text("a", "b"))
    assert broker.invalidated() == set()
    site.file.write_text("host")
    assert broker.invalidated() == {"file", file}
    (site.share / "folder/new").touch()
    assert broker.invalidated() == {"new", folder}
    broker.open(file)
    assert broker.notices == [(BARRIER, b"")]
    os.link(site.file, site.top / "unwatched")
    assert struct.unpack_from("Q", broker.call(GETATTR, file, bytes(16))) == (1,)


def test_lost_events_are_made_up_for(site: Site) -> None:
    flood = int(Path("/proc/sys/fs/inotify/max_queued_events").read_text()) // 2 + 1
    noise = [site.share / "a", site.share / "b"]
    for path in noise:
        path.touch()
    broker = site.start()
    file, _, _ = broker.find("file"), broker.find("folder"), broker.find("new")

    def while_it_waits(_: str) -> int:
        for path in noise * flood:
            os.utime(path)
        noise[0].rename(site.file)
        (site.share / "new").touch()
        return YES

    broker.verdict = while_it_waits
    broker.create(ROOT, "c")
    assert broker.invalidated() - {ROOT, "c"} == {"file", file, "new"}
    assert broker.error(OPEN, file, bytes(8)) == ESTALE


@pytest.mark.parametrize("flock", [False, True])
def test_locks_exclude_the_host_and_never_hang(site: Site, flock: bool) -> None:
    broker = site.start()
    file = broker.find("file")
    handle = broker.open(file)
    body = lock_body(handle, 1, fcntl.F_WRLCK, flock=flock)
    host_lock = getattr(fcntl, "flock" if flock else "lockf")
    with site.file.open("r+") as host:
        host_lock(host, fcntl.LOCK_EX)
        assert broker.error(SETLK, file, body) == EAGAIN
        first, second = broker.send(SETLKW, file, body), broker.send(SETLKW, file, body)
        assert broker.read(file, handle) == b"inside"
        broker.send(INTERRUPT, 0, pack("Q", first))
        with pytest.raises(OSError, match=os.strerror(EINTR)):
            broker.reply(first)
        host_lock(host, fcntl.LOCK_UN)
        broker.reply(second)
        with pytest.raises(BlockingIOError):
            host_lock(host, fcntl.LOCK_SH | fcntl.LOCK_NB)
        broker.call(RELEASE, file, pack("Q16x", handle))
        host_lock(host, fcntl.LOCK_EX | fcntl.LOCK_NB)


def test_ranges_have_owners_and_a_limit(site: Site) -> None:
    broker = site.start()
    file = broker.find("file")
    reader, writer = broker.open(file, os.O_RDONLY), broker.open(file)
    broker.call(SETLK, file, lock_body(reader, 1, fcntl.F_RDLCK, 0, 9))
    broker.call(SETLK, file, lock_body(writer, 2, fcntl.F_RDLCK, 5, 19))
    wanted = lock_body(writer, 2, fcntl.F_WRLCK)
    assert broker.error(SETLK, file, wanted) == EAGAIN
    assert broker.call(GETLK, file, wanted) == pack("QQII", 0, 9, fcntl.F_RDLCK, 5)
    broker.call(FLUSH, file, pack("Q8xQ", writer, 2))
    with site.file.open("r+") as host:
        fcntl.lockf(host, fcntl.LOCK_EX | fcntl.LOCK_NB, 10, 10)
        with pytest.raises(BlockingIOError):
            fcntl.lockf(host, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, 9)
    codes = [broker.error(SETLK, file, lock_body(writer, 2, fcntl.F_WRLCK, at, at))
             for at in range(100, 100 + 2 * 1024, 2)]
    assert codes == [0] * 1023 + [ENOLCK]


@pytest.mark.parametrize("message, cause", [
    (pack("I36x", 39), "impossible length"), (pack("I36x", 2**20 + 4097), "impossible length"),
    (frame(INIT, 0, INIT_BODY), "second"), (frame(LOOKUP, ROOT, b"file"), "does not end"),
    (frame(READ, ROOT, bytes(39)), "too short"), (frame(READ, ROOT, bytes(41)), "too long"),
    (frame(LOOKUP, ROOT, text("file", "x")), "too long"),
    (frame(BATCH_FORGET, 0, pack("I20x", 2**28 + 1)), "count"),
    (frame(SETXATTR, ROOT, pack("I4x", 99) + text("user.a")), "size"),
], ids=lambda value: value if isinstance(value, str) else "")
def test_malformed_stream_ends_the_broker(site: Site, message: bytes, cause: str) -> None:
    broker = site.start()
    for byte in frame(STATFS, ROOT, b""):
        broker.guest.send(bytes([byte]))
    broker.reply(1)
    broker.guest.sendall(message)
    assert cause in broker.process.communicate(timeout=20)[1] and broker.process.returncode == 3


def test_random_requests_do_no_harm(site: Site) -> None:
    broker, pick = site.start(), random.Random(1).choice
    succeeded = set()
    for _ in range(6000):
        node, other, handle = (pick(range(1, 7)) for _ in range(3))
        name, second = (pick(["file", "folder", "a", "b"]) for _ in range(2))
        opcode, node, body = pick(changes(node, handle) + [
            (LOOKUP, node, text(name)), (MKDIR, node, pack("I4x", 0o755) + text(name)),
            (CREATE, node, pack("II8x", 2, 0o644) + text(name)), (UNLINK, node, text(name)),
            (RENAME2, node, pack("QI4x", other, pick([0, 2])) + text(name, second)),
            (LINK, node, pack("Q", other) + text(name)), (RELEASE, node, pack("Q16x", handle)),
            (SETLK, node, lock_body(handle, other, pick(range(3)), node, pick([5, END, END + 1]))),
            (READDIRPLUS, node, pack("QQI20x", 0, pick([0, 2**63]), pick([0, 200, 2**31]))),
            (FORGET, node, pack("Q", pick([1, 99]))),
        ])
        if opcode == FORGET:
            broker.send(opcode, node, body)
        elif broker.error(opcode, node, body) == 0:
            succeeded.add(opcode)
    assert succeeded >= {WRITE, RENAME2, LINK, RELEASE, SETLK, READDIRPLUS}
    assert sorted(os.listdir(site.top)) == ["canary", "share"]
