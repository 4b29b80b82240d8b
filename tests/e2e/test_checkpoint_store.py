"""Checkpoints as stored state: their size, their keeping, damage to them, and moving them."""

import json
import os
import select
import signal
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from itertools import count
from pathlib import Path

import pytest

from aftermath import mounted
from archives import Json
from exporting import Export
from folders import fill
from harness import MIB, Box, Node, Result, finish, process_status, read_line, wait_for
from killing import gone
from test_kills import at

PASSPHRASE = ("--passphrase-file", "-")


def folder_of(box: Box) -> Path:
    return box.node.home / f"sandboxes/{box.inspect()['id']}/checkpoints"


def listing(box: Box) -> dict[str, Json]:
    return {one["tag"]: one for one in box.node.json("checkpoint", "ls", "--json", box.name)}


def steps_of(box: Box) -> list[Json]:
    steps: list[Json] = json.loads((folder_of(box) / "index.json").read_text())["body"]["steps"]
    return steps


def step(box: Box, number: int, size: int = MIB) -> str:
    """Writes a file that can be checked, and saves."""
    box.sh(f"head -c {size} /dev/urandom >/{number}; md5sum /{number} >>/sums; sync").ok()
    return box.checkpoint()


def files_after_rollback(box: Box, tag: str) -> int:
    """Reads them from the disk, and not from the guest's cache."""
    box.roll_back(tag)
    return int(box.sh("while read sum file; do "
                      "dd if=$file iflag=direct bs=1M 2>/dev/null | md5sum | grep -q $sum "
                      "|| exit 1; done </sums; wc -l </sums").ok())


@contextmanager
def limits(node: Node, **section: int | str) -> Iterator[None]:
    policy = node.home / "node-policy.json"
    policy.write_text(json.dumps({"version": 1, "checkpoints": section}))
    policy.chmod(0o600)
    try:
        yield
    finally:
        policy.unlink()


@pytest.fixture
def dev(shared_node: Node) -> Iterator[Box]:
    yield shared_node.create("dev", "--memory", "256M")
    shared_node.ok("rm", "-f", *shared_node.names())


def test_each_holds_only_what_changed_and_any_can_be_removed(dev: Box) -> None:
    tags = [step(dev, 0, 24 * MIB), step(dev, 1), step(dev, 2), step(dev, 3)]
    sizes = [listing(dev)[tag]["size"] for tag in tags]
    assert sizes[0] > 48 * MIB and all(2 * MIB < size < 12 * MIB for size in sizes[1:]), sizes
    folder = folder_of(dev)
    assert not any(path.stat().st_mode & 0o077 for path in [folder, *folder.iterdir()])

    dev.node.ok("checkpoint", "rm", "dev", tags[0], tags[2], tags[3])
    assert list(listing(dev)) == [tags[1]]
    later = step(dev, 4)
    assert [files_after_rollback(dev, tag) for tag in (later, tags[1])] == [5, 2]

    dev.node.ok("stop", "-t", "0s", "dev")
    dev.node.ok("checkpoint", "rm", "dev", tags[1], later)
    assert os.listdir(folder) == ["index.json"]
    told = [(record["kind"], record["host"]["checkpoint"]["tag"])
            for record in dev.node.records(name="dev") if "checkpoint" in record.get("host", {})]
    assert told[3:] == [("checkpoint", tags[3]),
                        *(("checkpoint.remove", tags[i]) for i in (0, 2, 3)),
                        ("checkpoint", later), ("rollback", later), ("rollback", tags[1]),
                        ("checkpoint.remove", tags[1]), ("checkpoint.remove", later)]


def test_quota_and_retention(dev: Box) -> None:
    with limits(dev.node, count=3, automatic=2):
        dev.checkpoint("named")
        tags = [step(dev, number) for number in range(4)]
        assert list(listing(dev)) == ["named", *tags[2:]]
        assert dev.node.records("checkpoint", "dev")[-1]["host"]["dropped"] == [tags[1]]
        dev.checkpoint("second")
        dev.checkpoint("third")
        dev.node.ctl("checkpoint", "dev", "fourth").refused("may have 3", "checkpoints.count")
        dev.node.ok("checkpoint", "--replace", "dev", "second")
        assert list(listing(dev)) == ["named", "third", "second"]

    before = sorted(os.listdir(folder_of(dev)))
    with limits(dev.node, bytes="1M"):
        dev.sh("head -c 1000 /dev/urandom >/4; md5sum /4 >>/sums").ok()
        dev.node.ctl("checkpoint", "dev").refused("may take 1", "checkpoints.bytes")
    with limits(dev.node, count=0):
        dev.node.ctl("fork", "dev", "twin").refused("allows no checkpoints")
    assert sorted(os.listdir(folder_of(dev))) == before
    # What the refused one held is in the next.
    assert [files_after_rollback(dev, tag) for tag in (dev.checkpoint(), "third")] == [5, 4]


@contextmanager
def changed(path: Path, change: Callable[[bytes], bytes | None]) -> Iterator[None]:
    """A copy takes the file's place, since other sandboxes may share it."""
    aside = path.parent.parent / "aside"
    content = change(path.read_bytes())
    path.rename(aside)
    if content is not None:
        path.write_bytes(content)
    try:
        yield
    finally:
        aside.rename(path)


def flip(data: bytes) -> bytes:
    middle = len(data) // 2
    return data[:middle] + bytes([data[middle] ^ 1]) + data[middle + 1:]


def test_a_damaged_or_foreign_one_is_refused_and_the_sandbox_is_untouched(dev: Box) -> None:
    step(dev, 0)
    tag = step(dev, 1)
    dev.sh("echo now >/now").ok()
    folder, vmm = folder_of(dev), dev.inspect()["vmm_pid"]
    index = folder / "index.json"
    first, last = steps_of(dev)[-2:]
    other = dev.fork(tag, "other")

    def file(one: Json, part: str) -> Path:
        return folder / str(one["files"][part]["digest"]).removeprefix("sha256:")

    cases: list[tuple[Path, Callable[[bytes], bytes | None], str]] = [
        (file(first, "memory"), flip, "the memory of step-1 is damaged"),
        (file(first, "disk"), lambda data: data[:-1], "the disk of step-1 is damaged"),
        (file(last, "disk"), lambda _: None, "the disk of step-2 is missing"),
        (file(last, "state"), flip, "the state of step-2 is damaged"),
        (index, flip, "index.json is damaged"),
        (index, lambda data: data[:100], "index.json is damaged"),
        (index, lambda _: (folder_of(other) / "index.json").read_bytes(), "another sandbox"),
        (index, lambda data: data.replace(b"1", b"2", 1), "version"),
    ]
    for path, change, reason in cases:
        with changed(path, change):
            dev.node.ctl("rollback", "dev", tag).refused(reason)
            dev.node.ctl("fork", f"dev@{tag}", "twin").refused(reason)
    assert "is damaged" in dev.node.records("refusal", "dev")[-5]["host"]["error"]["message"]
    assert (dev.inspect()["vmm_pid"], dev.sh("cat /now").ok()) == (vmm, "now\n")
    assert sorted(dev.node.names()) == ["dev", "other"] == sorted(
        json.loads(path.read_text())["plan"]["name"]
        for path in dev.node.home.glob("sandboxes/*/sandbox.json"))
    assert len(os.listdir(dev.node.home / "sandboxes")) == 2

    dev.node.ok("stop", "-t", "0s", "dev")
    dev.node.ok("update", "--memory", "200M", "dev")
    dev.node.ctl("rollback", "dev", tag).refused("the ceiling now leaves", "update --memory")
    dev.node.ok("start", "dev")
    assert dev.sh("cat /now").ok() == "now\n"
    dev.node.ok("update", "--memory", "300M", "dev")
    assert files_after_rollback(dev, tag) == 2


def test_export_and_import(shared_node: Node, node: Node, tmp_path: Path) -> None:
    project = fill(tmp_path / "project", {"base": "in-the-project\n"})
    box = shared_node.create("dev", "--memory", "256M", "--workspace", project,
                             "--mount", f"{project}:/m")
    box.checkpoint()
    box.sh("echo in-the-guest | tee /workspace/new >/dev/shm/new; sync").ok()
    file, secret = tmp_path / "dev.checkpoint", b"correct horse\n"
    export = ("checkpoint", "export", *PASSPHRASE, "dev", box.checkpoint("moved"), file)
    shared_node.ctl(*export, input=b"short").refused("at least 8")
    shared_node.ctl(*export[:2], *export[4:]).refused("--passphrase-file")
    shared_node.ok(*export, input=secret)
    shared_node.ctl(*export, input=secret).refused("exists already")
    assert shared_node.records("checkpoint.export")[0]["host"]["destination"] == str(file)
    shared_node.ok("rm", "-f", "dev")

    data = file.read_bytes()
    assert file.stat().st_mode & 0o777 == 0o600
    assert not any(word in data for word in (b"in-the-", b"busybox", b"Linux version"))
    chunk = MIB + 16
    swapped = data[:32 + chunk] + data[32 + 2 * chunk:32 + 3 * chunk] + data[32 + 2 * chunk:]
    for content, passphrase, reason in [
            (data, b"wrong horse", "passphrase is wrong"), (flip(data), secret, "damaged"),
            (data[:32 + 2 * chunk], secret, "cut short"), (data + b"x", secret, "damaged"),
            (swapped, secret, "damaged"), (b"text", secret, "not an exported checkpoint"),
            (data[:8] + b"\2" + data[9:], secret, "version 2")]:
        (tmp_path / "bad").write_bytes(content)
        node.ctl("checkpoint", "import", *PASSPHRASE, tmp_path / "bad", "new",
                 input=passphrase).refused(reason)
        assert os.listdir(node.home / "sandboxes") == []

    node.ok("checkpoint", "import", *PASSPHRASE, file, "new", input=b"correct horse\r\n")
    new = Box(node, "new")
    assert new.sh("cat /workspace/base /workspace/new /dev/shm/new; ls /m").ok().split() == [
        "in-the-project", "in-the-guest", "in-the-guest"]
    assert new.inspect()["grants"] == [] and "+in-the-guest" in node.ok("diff", "new")
    new.sh("echo later >/workspace/new").ok()
    new.roll_back(new.checkpoint())
    new.roll_back("moved")
    assert new.sh("cat /workspace/new").ok() == "in-the-guest\n"

    node.ok("rm", "-f", "new")
    node.ok("image", "rm", "busybox")
    node.ctl("checkpoint", "import", *PASSPHRASE, file, "new", input=secret).refused(
        "busybox, is not here", "sha256:")


def test_forged_export_is_refused(shared_node: Node, node: Node, tmp_path: Path) -> None:
    """Whoever sends a file sends its passphrase too, so what it holds is checked like any input."""
    project = fill(tmp_path / "project", {"00/outside": "text\n"})
    box = shared_node.create("dev", "--memory", "256M", "--workspace", project)
    file, secret = tmp_path / "dev.checkpoint", b"correct horse"
    shared_node.ok("checkpoint", "export", *PASSPHRASE, "dev", box.checkpoint(), file, input=secret)
    shared_node.ok("rm", "-f", "dev")
    real = Export.read(file, secret)

    def take(export: Export) -> Result:
        export.write(file, secret)
        return node.ctl("checkpoint", "import", *PASSPHRASE, file, "new", input=secret)

    for forged, reason in [
            (real.with_path(b"00/outside", b"../outside"), "its catalog is damaged at entry"),
            (Export(real.manifest, [pair for pair in real.files if "part" in pair[0]]),
             "its workspace is missing"),
            (Export(real.manifest, [({"path": "../outside"}, b"text"), *real.files]),
             "no part of a workspace"),
            (Export({**real.manifest, "version": 2}, real.files), "later release")]:
        take(forged).refused(reason)
        assert os.listdir(node.home / "sandboxes") == []

    take(real).ok()
    assert Box(node, "new").sh("cat /workspace/00/outside").ok() == "text\n"


def kill_during(box: Box, victim: str, command: list[str], is_due: Callable[[str], bool]) -> bool:
    """Whether a step was due. The sandbox runs afterwards."""
    node = box.node
    pid = node.daemon_pid() if victim == "daemon" else box.inspect()["shim_pid"]
    stepper = node.spawn(node.build / "tests/stepper", str(pid),
                         "sandboxd" if victim == "daemon" else "sandbox-shim")
    assert stepper.stdin and read_line(stepper) == "ready\n"
    user, killed = node.start(*command), False
    while not killed and user.poll() is None:
        if select.select([stepper.stdout], [], [], 0.05)[0]:
            killed = is_due(read_line(stepper).strip().partition(" ")[2])
            os.kill(pid, signal.SIGKILL) if killed else stepper.stdin.write(b"\n")
    stepper.kill()
    finish(stepper)
    wait_for(lambda: not killed or gone(pid), "the victim to end")
    assert finish(user).status == 0 or killed
    if killed and victim == "shim":
        # A rollback that loses its shim starts the sandbox again itself.
        wait_for(lambda: bool(box.inspect().get("shim_pid") != pid), "the daemon to notice")
        node.ok("start", box.name)
    return killed


def survive(box: Box, victim: str, verb: str, is_due: Callable[[str], bool]) -> bool:
    """Kills the victim during a command. No earlier checkpoint is lost; later ones are whole."""
    earlier = list(listing(box))
    box.sh("head -c 100000 /dev/urandom >/1; md5sum /1 >>/sums; sync").ok()
    command = {"checkpoint": ["checkpoint", "dev"], "rollback": ["rollback", "dev", earlier[0]],
               "fork": ["fork", "dev", "twin"]}[verb]
    killed = kill_during(box, victim, command, is_due)

    if "twin" in box.node.names():
        box.node.ok("rm", "-f", "twin")
    assert list(listing(box))[:len(earlier)] == earlier
    wait_for(lambda: len(os.listdir(box.node.home / "sandboxes")) == 1, "a half-made fork to go")
    assert files_after_rollback(box, box.checkpoint()) in ((1, 2) if verb == "rollback" else (2,))
    assert files_after_rollback(box, earlier[0]) == 1
    named = {file["digest"][7:] for one in steps_of(box) for file in one["files"].values()}
    assert {name.partition(".")[0] for name in os.listdir(folder_of(box))} == named | {"index"}
    return killed


@pytest.mark.root
@pytest.mark.plain
def test_a_kill_loses_no_earlier_checkpoint(dev: Box) -> None:
    step(dev, 0)
    for victim, verb, patterns in [("daemon", "checkpoint", ["linkat", "linkat"]),
                                   ("daemon", "checkpoint", ["renameat index.json", "fsync"]),
                                   ("daemon", "fork", ["renameat index.json"] * 2),
                                   ("shim", "checkpoint", ["sendmsg"]),
                                   ("shim", "rollback", ["renameat scratch.img"])]:
        assert survive(dev, victim, verb, at(*patterns)), patterns


@pytest.mark.root
@pytest.mark.plain
@pytest.mark.slow
@pytest.mark.parametrize("victim, verb", [("daemon", "checkpoint"), ("daemon", "rollback"),
                                          ("daemon", "fork"), ("shim", "checkpoint"),
                                          ("shim", "rollback")])
def test_a_kill_at_every_step(dev: Box, victim: str, verb: str) -> None:
    step(dev, 0)
    for steps in count():
        if not survive(dev, victim, verb, at(*[""] * (steps + 1))):
            break
    assert steps > 1


@pytest.mark.root
@pytest.mark.plain
def test_what_was_answered_outlasts_a_power_cut(busybox_root: Path, tmp_path: Path,
                                                monkeypatch: pytest.MonkeyPatch) -> None:
    """A copy of a mounted disk's image has only what was written through to it."""
    image, cut = tmp_path / "disk.img", tmp_path / "cut.img"
    subprocess.run(["/sbin/mkfs.ext4", "-q", image, "1G"], check=True)
    with tempfile.TemporaryDirectory() as disk:
        with mounted(image, Path(disk)), monkeypatch.context() as patch:
            subprocess.run(["mount", "-o", "remount,commit=600", disk], check=True)
            patch.setattr(tempfile, "tempdir", disk)
            node = Node(shares_templates=False)
            node.ok("image", "import", busybox_root, "busybox")
            subprocess.run(["sync", "-f", disk], check=True)
            box = node.create("dev", "--memory", "256M")
            tags = [step(box, number) for number in range(3)]
            node.ok("checkpoint", "rm", "dev", tags[1])
            twin = box.fork(tags[2], "twin")
            box.roll_back(tags[0])
            # The copy takes a while, and a cut does not.
            os.kill(daemon := node.daemon_pid(), signal.SIGSTOP)
            try:
                wait_for(lambda: process_status(daemon)["State"][0] == "T", "the daemon to stop")
                subprocess.run(["cp", "--sparse=always", image, cut], check=True)
            finally:
                os.kill(daemon, signal.SIGCONT)
            node.ok("rm", "-f", "dev", "twin")
            node.ok("shutdown")
            wait_for(lambda: not node.processes(), "the daemon to go")
        with mounted(cut, Path(disk)), closing(node):
            node.reports.mkdir(exist_ok=True)
            for one, files in ((box, 1), (twin, 3)):
                node.ok("start", one.name)
                assert one.sh("md5sum -c /sums").ok().count("OK") == files
                assert [files_after_rollback(one, tag) for tag in listing(one)] == [1, 3]


@pytest.mark.slow
def test_three_hundred_deep(dev: Box) -> None:
    tags = [step(dev, number, 4096) for number in range(300)]
    kept = listing(dev)
    assert list(kept) == tags[-256:] and len(steps_of(dev)) <= 256 + 33
    assert max(kept[tag]["size"] for tag in tags[-200:]) < 12 * MIB
    assert [files_after_rollback(dev, tags[i]) for i in (44, 299, 199)] == [45, 300, 200]
    assert files_after_rollback(dev.fork(tags[-1], "twin"), tags[249]) == 250
