"""containerd, Podman and Docker in a rig, set up with the files in packaging/engines/."""

import json
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from uuid import uuid4

import pytest

from archives import Json, docker_save, file, folder, opaque, tarball, whiteout
from harness import Process, Result, Word, finish, wait_for
from rig import RUNTIME, Rig
from roots import REPOSITORY, debian_tarball, make_busybox

SNIPPETS = REPOSITORY / "packaging/engines"
IMAGE = "docker.io/library/busybox:stable"  # made here, under the name that the example pod uses
DEBIAN = "localhost/debian:latest"
RUNTIMES = ["runc", "sandboxd"]
IDLE = "trap exit TERM; while :; do sleep 600 & wait; done"
SERVE = "mkdir /site; echo served >/site/index.html; httpd -p {} -h /site"
# busybox's wget has no retries of its own.
FETCH = "for try in $(seq 100); do wget -qO- http://{} 2>/dev/null && break; sleep 0.2; done"


@cache
def image_archive(name: str = IMAGE, *command: str) -> bytes:
    """Its last layer removes /layers/removed, and replaces the folder /layers/replaced."""
    with TemporaryDirectory() as root:
        base = subprocess.check_output(["tar", "-C", make_busybox(Path(root)), "-c", "."])
    old = [folder("layers"), file("layers/kept"), file("layers/removed"),
           folder("layers/replaced"), file("layers/replaced/old")]
    new = [folder("layers"), whiteout("layers/removed"), folder("layers/replaced"),
           opaque("layers/replaced"), file("layers/replaced/new")]
    return docker_save({name: [base, tarball(old), tarball(new)]},
                       {"Env": ["PATH=/bin"], "Cmd": command or ["sh"]}, legacy=True)


def debian_archive() -> bytes:
    return docker_save({DEBIAN: [debian_tarball().read_bytes()]},
                       {"Env": ["PATH=/usr/sbin:/usr/bin"]}, legacy=True)


def set_up_cni(rig: Rig, subnet: str) -> None:
    """A bridge for containerd's containers, with the rig as their gateway."""
    rig.write("/etc/cni/net.d/10-bridge.conflist", json.dumps({
        "cniVersion": "0.4.0", "name": "bridge", "plugins": [{
            "type": "bridge", "bridge": "cni0", "isGateway": True, "hairpinMode": True,
            "ipam": {"type": "host-local", "subnet": subnet, "routes": [{"dst": "0.0.0.0/0"}]}}]}))


def new_name() -> str:
    return f"test-{uuid4().hex[:12]}"


class Containerd:
    """Driven by ctr. `binary` and `image` are the next container's, and `last` is the latest id."""

    def __init__(self, rig: Rig) -> None:
        self.rig, self.binary, self.image = rig, RUNTIME, IMAGE
        rig.write("/etc/containerd/config.toml", 'version = 2\ndisabled_plugins = ['
                  '"io.containerd.grpc.v1.cri", "io.containerd.internal.v1.opt"]\n')
        self.serve()
        self.ok("images", "import", "-", input=image_archive())

    def serve(self) -> None:
        self.rig.serve("containerd")
        self.rig.await_success("ctr", "--connect-timeout=200ms", "version")

    def start(self, *args: Word, **options: Any) -> Process:
        return self.rig.spawn("ctr", *args, **options)

    def ok(self, *args: Word, input: bytes | None = None) -> str:
        return finish(self.start(*args), input).ok()

    def run(self, *command: str, flags: Sequence[Word] = ("--rm",), **options: Any) -> Process:
        self.last = new_name()
        return self.start("run", "--runc-binary", self.binary, *flags, self.image, self.last,
                          *command, **options)

    def exec(self, id: str, script: str, *flags: Word, **options: Any) -> Process:
        self.last = new_name()
        return self.start("tasks", "exec", "--exec-id", self.last, *flags, id, "sh", "-c", script,
                          **options)

    @contextmanager
    def detached(self, script: str, *flags: Word) -> Iterator[str]:
        finish(self.run("sh", "-c", script, flags=["--detach", "--null-io", *flags])).ok()
        id = self.last
        try:
            yield id
        finally:
            self.remove(id)

    def remove(self, id: str) -> None:
        finish(self.start("tasks", "rm", "--force", id))
        self.ok("containers", "rm", id)

    def task(self, id: str) -> tuple[int, str]:
        """Its pid and its status."""
        [row] = [line.split() for line in self.ok("tasks", "ls").splitlines() if id in line]
        return int(row[1]), row[2]


class Engine:
    """One with Docker's command line. `runtime` names the one that its next container gets."""

    program: str

    def __init__(self, rig: Rig) -> None:
        self.rig, self.runtime = rig, "sandboxd"
        self.set_up()
        self.ok("load", input=image_archive())

    def set_up(self) -> None:
        raise NotImplementedError

    def start(self, *args: Word, **options: Any) -> Process:
        return self.rig.spawn(self.program, *args, **options)

    def call(self, *args: Word, input: bytes | None = None) -> Result:
        return finish(self.start(*args), input)

    def ok(self, *args: Word, input: bytes | None = None) -> str:
        return self.call(*args, input=input).ok()

    def launch(self, *args: Word, **options: Any) -> Process:
        """Takes what follows `run`."""
        return self.start("run", "--runtime", self.runtime, "--pull=never", *args, **options)

    def run(self, script: str, *flags: Word, input: bytes | None = None) -> Result:
        return finish(self.launch("--rm", *flags, IMAGE, "sh", "-c", script), input)

    @contextmanager
    def detached(self, script: str, *flags: Word) -> Iterator["Container"]:
        name = new_name()
        try:
            finish(self.launch("--detach", "--name", name, *flags, IMAGE, "sh", "-c", script)).ok()
            yield Container(self, name)
        finally:
            self.call("kill", name)
            self.ok("rm", "--force", name)


class Docker(Engine):
    program = "docker"

    def set_up(self) -> None:
        self.rig.write("/etc/docker/daemon.json", (SNIPPETS / "docker.json").read_text())
        self.rig.serve("dockerd")
        self.rig.await_success("docker", "version")


class Podman(Engine):
    program = "podman"
    # A rig has no systemd, and its root may be unable to raise its limits as far as Podman's.
    SETTINGS = """[containers]
default_ulimits = ["nofile=1024:1024", "nproc=4096:4096"]
log_driver = "k8s-file"
[engine]
cgroup_manager = "cgroupfs"
events_logger = "file"
runtime = "runc"
[network]
network_backend = "netavark"
"""

    def set_up(self) -> None:
        settings = self.rig.write("/etc/containers/containers.conf.d/rig.conf", self.SETTINGS)
        shutil.copy(SNIPPETS / "podman.conf", settings.with_name("sandboxd.conf"))


ENGINES: dict[str, type[Engine]] = {"docker": Docker, "podman": Podman}


@dataclass
class Container:
    engine: Engine
    name: str

    def start(self, script: str, *flags: Word, **options: Any) -> Process:
        return self.engine.start("exec", *flags, self.name, "sh", "-c", script, **options)

    def sh(self, script: str, *flags: Word, input: bytes | None = None) -> Result:
        return finish(self.start(script, *flags), input)

    def inspect(self) -> Json:
        described: Json = json.loads(self.engine.ok("inspect", self.name))[0]
        return described

    def await_log(self, text: str, times: int = 1) -> None:
        wait_for(lambda: self.engine.ok("logs", self.name).count(text) >= times,
                 f"{text!r} in the log")

    def wait(self) -> int:
        return int(self.engine.ok("wait", self.name))


class Pool(ExitStack):
    """Engines and idle containers that tests share, each started when it is first wanted."""

    def __init__(self) -> None:
        super().__init__()
        self.engines: dict[str, Engine] = {}
        self.containers: dict[tuple[str, str], Container] = {}

    def engine(self, program: str, runtime: str) -> Engine:
        if program not in self.engines:
            self.engines[program] = ENGINES[program](self.enter_context(closing(Rig())))
        self.engines[program].runtime = runtime
        return self.engines[program]

    def container(self, program: str, runtime: str) -> Container:
        """It has an init, the rig's `folder` at /shared, and the same read-only at /read-only."""
        engine = self.engine(program, runtime)
        if (program, runtime) not in self.containers:
            folder = engine.rig.folder
            self.containers[program, runtime] = self.enter_context(engine.detached(
                IDLE, "--init", "--hostname=shared", f"--volume={folder}:/shared",
                f"--volume={folder}:/read-only:ro"))
        return self.containers[program, runtime]


def sampled_on(program: str) -> pytest.MarkDecorator:
    """For a test that boots guests of its own: under the other engine it is slow."""
    return pytest.mark.parametrize("program", [
        pytest.param(name, marks=[] if name == program else [pytest.mark.slow])
        for name in ENGINES])


only_sandboxd = pytest.mark.parametrize("runtime", ["sandboxd"])
