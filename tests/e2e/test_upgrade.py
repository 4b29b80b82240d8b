"""
One installation over another, under a running daemon and its sandboxes.

$SANDBOXD_EARLIER names the build of an earlier release: see tests/upgrade. Without it, the earlier
one is this build with other bytes in every program and in the guest's init.
"""

import hashlib
import json
import os
import shutil
import socket
import threading
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import pytest

from archives import BUILD
from harness import Box, Node, Process, children, finish, process_status, read_line
from installing import install, installed

EARLIER = os.environ.get("SANDBOXD_EARLIER")


def make_different(prefix: Path) -> None:
    guest = prefix / "lib/sandboxd"
    for path in [*prefix.glob("bin/*"), *guest.glob("sandbox-*"), guest / "init.cpio"]:
        with path.open("ab") as file:
            file.write(bytes(512))
    digests = json.loads((guest / "guest.json").read_text())
    init = (guest / "init.cpio").read_bytes()
    digests["init.cpio"] = f"sha256:{hashlib.sha256(init).hexdigest()}"
    (guest / "guest.json").write_text(json.dumps(digests))


@dataclass
class Upgraded:
    node: Node
    folder: Path
    client: Process  # of a run from before
    doctor: str  # between the installation and the new daemon


@pytest.fixture(scope="module")
def upgraded(busybox_root: Path, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Upgraded]:
    folder = tmp_path_factory.mktemp("upgrade")
    for part in ("project", "data"):
        (folder / part).mkdir()
        (folder / part / "file").write_text(f"{part}\n")
    with installed(Path(EARLIER or BUILD)) as prefix:
        if not EARLIER:
            make_different(prefix)
        with closing(Node(prefix, shares_templates=False, spares=True)) as node:
            node.ok("image", "import", busybox_root, "busybox")
            stopped = node.create("stopped", "--workspace", folder / "project", "--volume", "v:/v")
            stopped.sh("echo changed >file; echo volume >/v/file; echo disk >/file").ok()
            node.ok("stop", "stopped")
            live = node.create("live", "--mount", f"{folder}/data:/data",
                               script="echo logged; exec sleep 9999")
            live.sh("echo first >/dev/shm/mark").ok()
            live.checkpoint("earlier")
            live.sh("echo second >/dev/shm/mark").ok()
            client = node.start("run", "-i", "busybox", "sh", "-c", "echo up; cat; exit 9")
            assert read_line(client) == "up\n"
            (folder / "head").write_text(node.ok("audit", "head"))

            install(BUILD, prefix)
            assert node.run("echo between").ok() == "between\n"
            doctor = node.ctl("doctor").out
            node.ok("shutdown")
            yield Upgraded(node, folder, client, doctor)


def test_the_doctor_notices_the_old_daemon(upgraded: Upgraded) -> None:
    assert "before an upgrade" in upgraded.doctor
    assert "before an upgrade" not in upgraded.node.ctl("doctor").out


def test_a_run_goes_on_with_its_client(upgraded: Upgraded) -> None:
    result = finish(upgraded.client, b"after\n")
    assert (result.status, result.out) == (9, "after\n")


def test_a_running_sandbox_keeps_the_programs_of_its_release(upgraded: Upgraded) -> None:
    node, live = upgraded.node, Box(upgraded.node, "live")
    node.ok("grant", "live", "--mount", f"{upgraded.folder}/project:/late",
            "--allow", "api.test", "--secret", "KEY@api.test", env={"KEY": "a-secret-value"})
    assert live.sh("cat /dev/shm/mark /data/file /late/file").ok() == "second\ndata\nproject\n"
    assert node.ok("logs", "live") == "logged\n"

    shim = live.inspect()["shim_pid"]
    brokers = [os.readlink(f"/proc/{pid}/exe")
               for name in ("sandbox-broker", "sandbox-http") for pid in children(shim, name)]
    assert len(brokers) == 3 and all(path.endswith(" (deleted)") for path in brokers)
    assert process_status(shim)["Name"] == "sandbox-shim"


def test_an_earlier_checkpoint_is_rolled_back_to_and_forked(upgraded: Upgraded) -> None:
    live = Box(upgraded.node, "live")
    live.checkpoint("later")
    live.roll_back("earlier")
    assert live.sh("cat /dev/shm/mark /data/file").ok() == "first\ndata\n"
    assert live.fork("later", "twin").sh("cat /dev/shm/mark").ok() == "second\n"
    live.node.ok("rm", "-f", "twin")


def test_what_was_stored_opens(upgraded: Upgraded) -> None:
    node = upgraded.node
    assert "+changed" in node.ok("diff", "stopped")
    node.ok("start", "stopped")
    assert Box(node, "stopped").sh("cat file /v/file /file").ok() == "changed\nvolume\ndisk\n"
    node.ok("stop", "stopped")
    node.ok("apply", "stopped")
    assert (upgraded.folder / "project/file").read_text() == "changed\n"
    node.ok("image", "verify")
    node.ok("audit", "verify", "--head", upgraded.folder / "head")


def contents(folder: Path) -> dict[Path, tuple[int, int]]:
    return {path: (path.stat().st_ino, path.stat().st_mtime_ns) for path in folder.rglob("*")}


def test_every_stored_document_has_a_version(upgraded: Upgraded) -> None:
    documents = [path for path in upgraded.node.home.rglob("*.json") if "stamps" not in path.parts]
    assert {"sandbox.json", "stopped.json", "index.json"} <= {path.name for path in documents}
    assert [path for path in documents if "version" not in json.loads(path.read_text())] == []


@pytest.mark.parametrize("pattern, line", [
    ("settings.json", "setup --allow-emulation"),
    ("audit/head.json", "run busybox true"),
    ("images/names/busybox.json", "run busybox true"),
    ("sandboxes/{stopped}/sandbox.json", "doctor"),
    ("sandboxes/{stopped}/stopped.json", "doctor"),
    ("sandboxes/{live}/checkpoints/index.json", "checkpoint live"),
])
def test_a_later_format_is_refused_and_left_alone(upgraded: Upgraded, pattern: str,
                                                  line: str) -> None:
    node = upgraded.node
    ids = {sandbox["name"]: sandbox["id"] for sandbox in node.json("ls", "--json")}
    node.ok("shutdown")
    [path] = node.home.glob(pattern.format(**ids))
    original = path.read_text()
    path.write_text(later := json.dumps({**json.loads(original), "version": 99}))
    before = contents(node.home / "sandboxes" / ids["stopped"])
    try:
        node.names()
        result = node.ctl(*line.split())
        assert "version 99" in result.out + result.err and (result.status or line == "doctor")
        node.ctl("image", "prune")
        node.ok("shutdown")
        assert path.read_text() == later
        assert contents(node.home / "sandboxes" / ids["stopped"]) == before
    finally:
        node.ok("shutdown")
        path.write_text(original)
    assert set(node.names()) == set(ids)
    node.ok("image", "verify", "busybox")


def test_a_later_volume_or_log_is_refused(upgraded: Upgraded) -> None:
    node = upgraded.node
    (node.home / "volumes/future.v99.ext4").touch()
    node.run("true", "--volume", "future:/v").refused("version 99")
    assert sorted(os.listdir(node.home / "volumes")) == ["future.v99.ext4", "v.v1.ext4"]

    with (node.home / "sandboxes" / node.json("inspect", "stopped")["id"] / "output.log").open(
            "r+b") as log:
        log.write((99).to_bytes(8, "little"))
    node.ctl("logs", "stopped").refused("version")


def test_a_later_shim_is_left_alone(upgraded: Upgraded) -> None:
    node = upgraded.node
    heard: list[object] = []
    folder = node.home / "sandboxes/0123456789abcdef"
    known = node.home / "sandboxes" / node.json("inspect", "stopped")["id"]
    node.ok("shutdown")
    folder.mkdir()
    stored = json.loads((known / "sandbox.json").read_text())
    (folder / "sandbox.json").write_text(
        json.dumps({**stored, "plan": {**stored["plan"], "name": "future"}}))

    def be_a_shim() -> None:
        with listener.accept()[0] as daemon, daemon.makefile() as lines:
            for line in lines:
                heard.append(json.loads(line))
                daemon.sendall(b'{"op":"state","version":99,"status":"running"}\n')

    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(folder / "shim.sock"))
        listener.listen()
        before = contents(folder)
        (shim := threading.Thread(target=be_a_shim, daemon=True)).start()
        try:
            assert "future" not in node.names() and "protocol version 99" in node.ctl("doctor").out
            shim.join()
            assert heard == [{"op": "supervise", "version": 1}] and contents(folder) == before
        finally:
            node.ok("shutdown")
            shutil.rmtree(folder)
