"""A private sandboxd to drive as a user would, and a search for all that it leaves behind."""

import functools
import json
import os
import re
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import template_cache
from archives import BUILD, Json

T = TypeVar("T")
Word = str | Path
Process = subprocess.Popen[bytes]

SLOWNESS = int(os.environ.get("SANDBOXD_SLOWNESS", 1))  # of this machine, as in the lab
PATIENCE = 120 * SLOWNESS  # seconds; only a hang takes this long
MIB = 1 << 20
NOBODY = 65534
# Each costs a launch's worth of CPU time, so a test has none unless it asks, or this is set.
SPARES = bool(os.environ.get("SANDBOXD_SPARES"))
SETUP = ["setup", "--allow-emulation", "--backend"]
BACKEND = os.environ.get("SANDBOXD_BACKEND", "auto")


def wait_for(condition: Callable[[], T | None], what: str, seconds: float = PATIENCE) -> T:
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.02 * SLOWNESS ** 2)
    return value


def process_status(pid: int | str) -> dict[str, str]:
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return {name: value.strip() for name, _, value in (line.partition(":") for line in lines)}


def statuses(pids: Iterable[str]) -> dict[int, dict[str, str]]:
    """Any that has ended since it was listed is left out."""
    found = {}
    for pid in pids:
        with suppress(FileNotFoundError, ProcessLookupError):
            found[int(pid)] = process_status(pid)
    return found


def threads(pid: int) -> dict[int, dict[str, str]]:
    return statuses(os.listdir(f"/proc/{pid}/task"))


def own_threads(pid: int) -> int:
    """How many there are, but for those that the kernel starts for io_uring."""
    return sum(not status["Name"].startswith("iou-") for status in threads(pid).values())


def children(pid: int, name: str) -> list[int]:
    found = statuses(Path(f"/proc/{pid}/task/{pid}/children").read_text().split())
    return [child for child, status in found.items() if status["Name"] == name]


def alive(pid: int) -> bool:
    try:
        status = process_status(pid)
        # Its first thread may be gone while another still holds its files.
        return status["State"][0] not in "ZX" or int(status["Threads"]) > 1
    except (FileNotFoundError, ProcessLookupError):
        return False


def descriptors(pid: int) -> list[str]:
    targets = []
    for link in Path(f"/proc/{pid}/fd").iterdir():
        with suppress(FileNotFoundError):
            targets.append(os.readlink(link))
    return targets


def kvm_groups() -> list[int]:
    """What another user must be in to use KVM, if the CPU has it."""
    supported = re.search(r"^flags.* (vmx|svm)\b", Path("/proc/cpuinfo").read_text(), re.M)
    return [os.stat("/dev/kvm").st_gid] if supported and os.path.exists("/dev/kvm") else []


@functools.cache
def chosen_settings() -> bytes:
    """With KVM, `setup` boots a guest. Once is enough, and a spoilt build would fail."""
    with tempfile.TemporaryDirectory(prefix="sandboxd-setup-") as home:
        subprocess.run([BUILD / "bin/sandboxctl", *SETUP, BACKEND], check=True,
                       stdout=subprocess.DEVNULL, env={**os.environ, "SANDBOXD_HOME": home})
        return Path(home, "settings.json").read_bytes()


def find_cgroups(names: set[str]) -> list[Path]:
    return [Path(top) for top, _, _ in os.walk("/sys/fs/cgroup") if Path(top).name in names]


@dataclass
class Result:
    status: int
    stdout: bytes
    stderr: bytes

    @property
    def out(self) -> str:
        return self.stdout.decode(errors="replace")

    @property
    def err(self) -> str:
        return self.stderr.decode(errors="replace")

    def ok(self) -> str:
        """The output, given that it succeeded."""
        assert self.status == 0, self.err or self.out
        return self.out

    def refused(self, *words: str, status: int = 125) -> str:
        """Checks for one error, with at most a hint below it, that has all of these words."""
        assert self.status == status, self
        assert re.fullmatch(r"sandbox[a-z-]+: .+\n(  .+\n)?", self.err), self.err
        assert all(word in self.err for word in words), self.err
        return self.err


def finish(process: Process, stdin: bytes | None = None) -> Result:
    try:
        stdout, stderr = process.communicate(stdin, timeout=PATIENCE)
    finally:
        process.kill()
    return Result(process.returncode, stdout or b"", stderr or b"")


def read_line(process: Process) -> str:
    assert process.stdout
    return process.stdout.readline().decode()


class Node:
    """One SANDBOXD_HOME, with emulation allowed. Keyword `options` are those of Popen."""

    def __init__(self, build: Path = BUILD, uid: int | None = None,
                 shares_templates: bool = True, spares: bool = SPARES) -> None:
        self.build = build.resolve()
        self.uid = uid
        self.shares_templates = shares_templates and uid is None
        # Not under tmp_path: no folder that holds sandboxd's own state can be granted.
        self.scratch = Path(tempfile.mkdtemp(prefix="sandboxd-test-"))
        self.home = self.scratch / "home"
        self.socket = self.home / "sandboxd.sock"
        self.log = self.home / "audit/000000000001.jsonl"
        self.reports = self.scratch / "reports"
        self.reports.mkdir()
        self.env = {**os.environ, "SANDBOXD_HOME": str(self.home),
                    "ASAN_OPTIONS": f"log_path={self.reports}/asan",
                    "UBSAN_OPTIONS": f"log_path={self.reports}/ubsan:print_stacktrace=1"}
        self.started: list[Process] = []
        if uid is not None:
            self.env["HOME"] = str(self.scratch)
            for folder in (self.scratch, self.reports):
                os.chown(folder, uid, uid)
        self.set_up()
        if not spares:
            (self.home / "node-policy.json").write_text('{"start": {"spares": 0}}')
        if self.shares_templates:
            template_cache.borrow(self.home)

    def set_up(self) -> None:
        self.ok(*SETUP, "qemu" if self.uid is None else BACKEND)
        if self.uid is None:
            (self.home / "settings.json").write_bytes(chosen_settings())

    def spawn(self, *command: Word, **options: Any) -> Process:
        """Starts any program in this node's environment, with pipes for its streams."""
        settings: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE,
                                    "stderr": subprocess.PIPE, "bufsize": 0}
        if self.uid is not None:
            settings.update(user=self.uid, group=self.uid, extra_groups=kvm_groups(),
                            cwd=self.scratch)
        settings.update(options, env={**self.env, **options.get("env", {})})
        self.started.append(subprocess.Popen(command, **settings))
        return self.started[-1]

    def start(self, *args: Word, **options: Any) -> Process:
        return self.spawn(self.build / "bin/sandboxctl", *args, **options)

    def ctl(self, *args: Word, input: bytes | None = None, **options: Any) -> Result:
        return finish(self.start(*args, **options), input)

    def ok(self, *args: Word, **options: Any) -> str:
        return self.ctl(*args, **options).ok()

    def json(self, *args: Word) -> Any:
        return json.loads(self.ok(*args))

    def run(self, script: str, *flags: Word, image: str = "busybox", **options: Any) -> Result:
        """Runs a shell script in a fresh sandbox."""
        return self.ctl("run", *flags, image, "sh", "-c", script, **options)

    def create(self, name: str, *flags: Word, image: str = "busybox",
               script: str | None = None) -> "Box":
        self.ok("create", "--name", name, *flags, image, *(["sh", "-c", script] if script else []))
        return Box(self, name)

    def names(self) -> list[str]:
        return self.ok("ls", "-q").split()

    def records(self, kind: str | None = None, name: str | None = None) -> list[Json]:
        records = map(json.loads, self.ok("audit", "show", "--json").splitlines())
        return [record for record in records
                if kind in (None, record["kind"]) and name in (None, record.get("name"))]

    def api(self, method: str, path: str, body: Json | bytes | None = None,
            *curl_flags: str) -> tuple[int, Any]:
        """Gives the HTTP status and the JSON reply. The daemon must be running."""
        data = json.dumps(body).encode() if isinstance(body, dict) else body
        reply, _, status = finish(self.spawn(
            "curl", "-qsS", "--noproxy", "*", "--unix-socket", self.socket, "-X", method,
            "-w", "\n%{http_code}", *([] if data is None else ["--data-binary", "@-"]),
            *curl_flags, f"http://sandboxd{path}"), data).ok().rpartition("\n")
        return int(status), json.loads(reply)

    def daemon_pid(self) -> int:
        self.names()
        return int(self.api("GET", "/v1/node")[1]["pid"])

    def processes(self) -> dict[int, str]:
        """Those that were started for this home, or (as a VMM does) hold a file in it."""
        found = {}
        for pid in (int(name) for name in os.listdir("/proc") if name.isdigit()):
            with suppress(OSError):
                environment = Path(f"/proc/{pid}/environ").read_bytes().split(b"\0")
                if pid != os.getpid() and (
                        f"SANDBOXD_HOME={self.home}".encode() in environment
                        or any(path.startswith(f"{self.home}/") for path in descriptors(pid))):
                    found[pid] = process_status(pid)["Name"]
        return found

    def leftovers(self) -> list[str]:
        """What a node with no sandbox and no daemon must not have."""
        log = "".join(path.read_text(errors="replace") for path in self.home.glob("audit/*.jsonl"))
        ids = re.findall(r'"sandbox":"([0-9a-f]+)"', log)
        mounts = Path("/proc/self/mountinfo").read_text().splitlines()
        files = [*self.home.glob("sandboxes/*"), *self.home.glob("spool/*"),
                 *self.home.glob("*.sock")]
        return [*(f"process {pid} ({name})" for pid, name in self.processes().items()),
                *(f"cgroup {path}" for path in find_cgroups({f"sandboxd-{id}" for id in ids})),
                *(f"mount {line}" for line in mounts if str(self.scratch) in line),
                *(f"file {path}" for path in files)]

    def remove_sandboxes(self) -> list[str]:
        """Removes those that were created to stay. Gives the others, if they do not go."""
        for name in self.names():
            shown = self.ctl("inspect", name)
            if shown.status == 0 and json.loads(shown.out)["plan"]["keep"]:
                self.ok("rm", "-f", name)
        with suppress(AssertionError):
            wait_for(lambda: not self.names(), "tasks to go", 20)
        stragglers = self.names()
        for name in stragglers:
            self.ctl("rm", "-f", name)
        return [f"sandbox {name}" for name in stragglers]

    def close(self) -> None:
        """Fails on any leftover, and on any report from a sanitizer."""
        try:
            for process in self.started:
                with process:
                    process.kill()
            faults = self.remove_sandboxes()
            if self.shares_templates:
                template_cache.give_back(self.home)
            self.ok("shutdown")
            with suppress(AssertionError):
                wait_for(lambda: not self.processes(), "processes to end", 10)
            faults += self.leftovers()
            faults += [path.read_text() for path in self.reports.iterdir()]
            assert not faults, "\n".join(["left behind:", *faults])
        finally:
            for pid in self.processes():
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            shutil.rmtree(self.scratch, ignore_errors=True)


@dataclass
class Box:
    """A sandbox that stays up for exec."""

    node: Node
    name: str

    def start(self, script: str, *flags: Word, **options: Any) -> Process:
        return self.node.start("exec", *flags, self.name, "sh", "-c", script, **options)

    def sh(self, script: str, *flags: Word, input: bytes | None = None, **options: Any) -> Result:
        return finish(self.start(script, *flags, **options), input)

    def inspect(self) -> Json:
        described: Json = self.node.json("inspect", self.name)
        return described

    def wait(self) -> Json:
        """How its main command ended."""
        ending: Json = wait_for(lambda: self.inspect().get("exit"), f"{self.name} to stop")
        return ending

    def checkpoint(self, tag: str | None = None) -> str:
        return self.node.ok("checkpoint", self.name, *([tag] if tag else [])).strip()

    def roll_back(self, tag: str) -> None:
        self.node.ok("rollback", self.name, tag)

    def fork(self, tag: str | None, name: str) -> "Box":
        self.node.ok("fork", f"{self.name}@{tag}" if tag else self.name, name)
        return Box(self.node, name)
