"""checkpoint and restore: by hand, under ctr, and under Podman."""

import json
import shutil
import subprocess
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

import bundles
import counters
import engines
import roots
from archives import docker_save
from counters import ASK, PORT, QUIT, answer
from engines import Containerd, Podman, new_name
from harness import MIB, PATIENCE, Node, Result, Word, finish, read_line, wait_for
from rest import Api
from rig import RUNTIME, Rig

pytestmark = pytest.mark.root
slow = pytest.mark.slow
IMAGE = "localhost/counter:latest"
COUNT = f"exec counter {PORT} /count"
# With --null-io, containerd gives a task streams that cannot be written to.
QUIET = f"{COUNT} >/dev/null"


@pytest.fixture(scope="module")
def root() -> Iterator[Path]:
    with TemporaryDirectory(prefix="sandboxd-counter-") as folder:
        yield counters.add_to(roots.make_busybox(Path(folder)))


@pytest.fixture(scope="module")
def archive(root: Path) -> bytes:
    return docker_save({IMAGE: [subprocess.check_output(["tar", "-C", root, "-c", "."])]},
                       {"Env": ["PATH=/bin"], "Cmd": ["sh", "-c", COUNT]}, legacy=True)


@pytest.fixture(scope="module")
def rig() -> Iterator[Rig]:
    with closing(Rig()) as made:
        yield made


# By hand

@pytest.fixture
def container(node: Node, tmp_path: Path, root: Path) -> Iterator[bundles.Container]:
    with closing(bundles.Container(node, bundles.OURS, tmp_path, root)) as made:
        made.config["linux"]["resources"] = {"memory": {"limit": 256 * MIB}}
        yield made


def restore(container: bundles.Container, folder: Path) -> Result:
    return finish(container.launch("restore", "--image-path", folder))


def test_refusals_name_the_reason_and_leave_nothing(container: bundles.Container) -> None:
    saved, copy = container.bundle / "saved", container.bundle / "copy"
    container.start(COUNT)
    token, _ = answer(container.sh(ASK))
    container.call("checkpoint", flags=["--lazy-pages"]).refused("not supported", status=1)
    container.call("checkpoint", flags=["--image-path", "/proc/sys"]).refused("write", status=1)
    assert container.state()["status"] == "running"
    container.call("checkpoint", flags=["--image-path", saved, "--leave-running"]).ok()
    assert answer(container.sh(ASK)) == (token, 2)
    (container.bundle / "direct").mkdir()
    Api(container.node)("POST", f"/v1/sandboxes/{container.id}/save",
                        {"folder": str(container.bundle / "direct")}).ok()
    container.call("checkpoint", flags=["--image-path", saved]).ok()
    container.call("state").refused("does not exist", status=1)
    assert {oct(path.stat().st_mode & 0o777) for path in saved.iterdir()} == {"0o600"}
    assert len(list(saved.iterdir())) == 4

    inventory = (saved / "inventory.img").read_bytes()
    memory = max(saved.iterdir(), key=lambda path: path.stat().st_size)
    for name, contents, words in [
            ("inventory.img", None, "holds no checkpoint"),
            ("inventory.img", b"\x16\x31\x31\x58\x08\x02", "not a checkpoint of sandbox-runtime's"),
            ("inventory.img", inventory[:-20], "inventory.img is damaged"),
            ("inventory.img", inventory.replace(b"no terminal", b"a terminal"), "is damaged"),
            ("inventory.img", json.dumps({**json.loads(inventory), "version": 2}).encode(),
             "later release"),
            (memory.name, None, "memory is missing"),
            (memory.name, memory.read_bytes()[:MIB], "memory is damaged"),
            (memory.name, memory.read_bytes().replace(b"Linux", b"Minix", 1), "memory is damaged")]:
        shutil.copytree(saved, copy)
        (copy / name).unlink()
        if contents:
            (copy / name).write_bytes(contents)
        restore(container, copy).refused(words, status=1)
        shutil.rmtree(copy)
    for key, value, words in [("root", "verified", "a live root"),
                              ("network", "none", "no network")]:
        container.config["annotations"] = {f"dev.sandboxd.{key}": value}
        restore(container, saved).refused(words, status=1)
    del container.config["annotations"]
    container.config["linux"]["resources"]["memory"]["limit"] = 200 * MIB
    restore(container, saved).refused("the ceiling now leaves it", status=1)
    assert container.node.names() == []

    container.config["linux"]["resources"]["memory"]["limit"] = 300 * MIB
    foreground = container.launch("restore", "--image-path", saved)
    wait_for(lambda: '"running"' in container.call("state").out, "the restore")
    assert answer(container.sh(ASK)) == (token, 3)
    container.sh(QUIT)
    result = finish(foreground)
    assert result.status == 3 and "counted 3\n" in result.out
    assert (container.root / "count").read_text() == "1\n2\n3\n"
    assert container.node.records("launch")[-1]["host"]["from"]["folder"] == str(saved)


@slow
def test_verified_root_comes_back_with_its_disk(container: bundles.Container) -> None:
    saved = container.bundle / "saved"
    container.config["annotations"] = {"dev.sandboxd.root": "verified"}
    container.start(COUNT)
    token, _ = answer(container.sh(ASK))
    container.call("checkpoint", flags=["--image-path", saved]).ok()
    assert container.launch("restore", "--detach", "--image-path", saved).wait(PATIENCE) == 0
    assert answer(container.sh(ASK)) == (token, 2)
    assert container.sh("echo 3 >/proc/sys/vm/drop_caches; cat /count").ok() == "1\n2\n"
    container.call("delete", flags=["--force"]).ok()
    (container.root / "changed").touch()
    restore(container, saved).refused("is of a container with sha256:", status=1)


# ctr

@pytest.fixture(scope="module")
def containerd(rig: Rig, archive: bytes) -> Containerd:
    made = Containerd(rig)
    made.ok("images", "import", "-", input=archive)
    made.image = IMAGE
    return made


def test_ctr_containers_checkpoint_and_restore(containerd: Containerd) -> None:
    copy, reference = new_name(), f"localhost/{new_name()}:saved"
    with containerd.detached(QUIET) as id:
        token, _ = answer(finish(containerd.exec(id, ASK)))
        containerd.ok("containers", "checkpoint", "--task", "--rw", "--image", id, reference)
        assert answer(finish(containerd.exec(id, ASK))) == (token, 2)
    containerd.ok("containers", "restore", "--live", "--rw", copy, reference)
    try:
        assert containerd.task(copy)[1] == "RUNNING"
        assert answer(finish(containerd.exec(copy, ASK))) == (token, 2)
        assert finish(containerd.exec(copy, "cat /count /proc/1/comm")).ok() == "1\n2\ncounter\n"
    finally:
        containerd.remove(copy)


@slow
def test_ctr_tasks_checkpoint(containerd: Containerd) -> None:
    copy, saved = new_name(), containerd.rig.folder / "task"
    with containerd.detached(QUIET) as id:
        token, _ = answer(finish(containerd.exec(id, ASK)))
        reference = containerd.ok("tasks", "checkpoint", id).strip()
        assert reference in containerd.ok("images", "ls", "--quiet")
        assert answer(finish(containerd.exec(id, ASK))) == (token, 2)
        containerd.ok("tasks", "checkpoint", "--exit", "--image-path", saved, id)
        wait_for(lambda: containerd.task(id)[1] == "STOPPED", "the task to stop")

        # ctr cannot restore from a path, so this is the command that its shim would give.
        bundle = f"/run/containerd/io.containerd.runtime.v2.task/default/{id}"
        runtime = [RUNTIME, "--root", "/run/by-hand"]
        restorer = containerd.rig.spawn(*runtime, "restore", "--image-path", saved, "--detach",
                                        "-no-subreaper", "--bundle", bundle, copy)
        assert restorer.wait(PATIENCE) == 0, finish(restorer).err
        assert answer(containerd.rig.call(*runtime, "exec", copy, "sh", "-c", ASK)) == (token, 3)
        containerd.rig.call(*runtime, "delete", "--force", copy).ok()


# Podman

@pytest.fixture(scope="module")
def podman(rig: Rig, archive: bytes) -> Podman:
    made = Podman(rig)
    made.ok("load", input=archive)
    return made


@pytest.fixture
def launch(podman: Podman) -> Iterator[Callable[..., engines.Container]]:
    def make(*flags: Word) -> engines.Container:
        name = new_name()
        finish(podman.launch("--detach", "--name", name, *flags, IMAGE)).ok()
        return engines.Container(podman, name)

    yield make
    podman.ok("pod", "rm", "--all", "--force", "--time=0")
    podman.ok("rm", "--all", "--force", "--time=0")


def ask_from_outside(rig: Rig, port: int) -> tuple[str, int]:
    return answer(rig.call("busybox", "nc", "127.0.0.1", str(port), input=b"\n"))


def test_podman_checkpoint_and_restore(podman: Podman,
                                       launch: Callable[..., engines.Container]) -> None:
    container = launch(f"--publish=8700:{PORT}")
    token, _ = answer(container.sh(ASK))
    podman.ok("container", "checkpoint", container.name)
    assert container.inspect()["State"]["Checkpointed"]
    podman.ok("container", "restore", container.name)
    assert ask_from_outside(podman.rig, 8700) == (token, 2)
    assert container.sh("cat /count /etc/hostname").ok().startswith("1\n2\n")
    container.await_log("counted 2")
    container.sh(QUIT)
    assert container.wait() == 2


@slow
def test_podman_leave_running_export_and_import(podman: Podman,
                                                launch: Callable[..., engines.Container]) -> None:
    file, copy = podman.rig.folder / "saved.tar", engines.Container(podman, new_name())
    container = launch("--volume=data:/data", "--tty")
    token, _ = answer(container.sh(f"echo kept >/data/file; echo shared >/dev/shm/file; {ASK}"))
    running = container.start("echo ready; sleep 600")
    read_line(running)
    podman.ok("container", "checkpoint", "--leave-running", "--export", file, container.name)
    assert answer(container.sh(ASK)) == (token, 2) and running.poll() is None

    podman.ok("container", "restore", "--import", file, "--name", copy.name, "--ignore-volumes")
    assert answer(copy.sh(ASK)) == (token, 2)
    assert copy.sh("cat /count /data/file /dev/shm/file").ok() == "1\n2\nkept\nshared\n"
    assert "sleep 600" not in copy.sh("ps").ok()
    address = copy.inspect()["NetworkSettings"]["IPAddress"]
    assert address != container.inspect()["NetworkSettings"]["IPAddress"]
    assert f" {address}/" in copy.sh("ip address").ok()
    assert answer(container.sh(f"echo | nc {address} {PORT}")) == (token, 3)
    copy.await_log("counted 3")

    podman.ok("container", "checkpoint", copy.name)
    podman.ok("container", "restore", copy.name)
    assert answer(copy.sh(ASK)) == (token, 4)


@slow
def test_podman_restores_into_a_pod(podman: Podman,
                                    launch: Callable[..., engines.Container]) -> None:
    file = podman.rig.folder / "member.tar"
    first, second = (podman.ok("--runtime=sandboxd", "pod", "create").strip() for _ in range(2))
    container = launch("--pod", first)
    token, _ = answer(container.sh(ASK))
    podman.ok("container", "checkpoint", "--export", file, container.name)
    podman.ok("rm", container.name)
    podman.ok("container", "restore", "--import", file, "--pod", second)
    assert answer(container.sh(ASK)) == (token, 2)
