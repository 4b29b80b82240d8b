"""One sandbox. Leaving a `with` block removes it, together with any unapplied changes."""

import json
import threading
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from typing import Literal, TypedDict

from .commands import Background, Command, Exit, Output, Result, describe, encode, to_bytes
from .transport import Error, Json, Transport, duration, given, segment


class Ceilings(TypedDict, total=False):
    """A time is seconds, or a string with its unit."""

    memory: str
    cpus: float
    disk: str
    timeout: float | str
    lease: float | str
    disk_iops: int
    disk_bandwidth: str
    mount_bytes: str
    mount_files: int
    net_bandwidth: str
    connections: int
    output_kept: str
    record_rate: int


def with_units(ceilings: Mapping[str, object]) -> Json:
    return {key: duration(value) if key in ("timeout", "lease") and isinstance(value, int | float)
            else value for key, value in ceilings.items()}


def pieces(lines: Generator[Json, None, None]) -> Generator[Output | Exit, None, None]:
    """Closing it closes `lines`, even before the first piece."""
    def read() -> Generator[Output | Exit, None, None]:
        with closing(lines):
            yield Output("notice", "")
            while (line := next(lines))["op"] != "exit":
                if line["op"] in ("stdout", "stderr", "notice"):
                    yield Output(line["op"], line["text" if line["op"] == "notice" else "data"])
        yield Exit.parse(line)

    started = read()
    next(started)
    return started


def label_list(labels: Mapping[str, str | None] | None) -> list[str] | None:
    return None if labels is None else [
        key if value is None else f"{key}={value}" for key, value in labels.items()]


@dataclass(frozen=True)
class Diff:
    text: str  # safe to print
    changes: int
    digest: str
    paths: Sequence[str]


@dataclass(frozen=True)
class Sandbox:
    """Goes by its id, so it never means a later sandbox of the same name."""

    _transport: Transport = field(repr=False, compare=False)
    id: str
    name: str

    @property
    def _path(self) -> str:
        return f"/v1/sandboxes/{segment(self.id)}"

    def _post(self, action: str, body: Json | None = None, **query: object) -> Json:
        return self._transport.call("POST", f"{self._path}/{action}", body, **query)

    def __enter__(self) -> "Sandbox":
        return self

    def __exit__(self, *_: object) -> None:
        try:
            self.remove(force=True)
        except Error as error:
            if error.code != "not_found":
                raise

    # Commands and files

    def exec(self, command: Command, *, input: str | bytes | None = None,
             timeout: float | None = None, env: Mapping[str, str] | None = None,
             cwd: str | None = None, user: str | None = None) -> Result:
        """After `timeout` seconds it is killed, with all that it started."""
        process = {**describe(command, env, cwd, user, timeout), **given(input=encode(input))}
        return Result.fetch(self._transport, f"{self._path}/exec", process)

    def stream(self, command: Command, *, input: str | None = None, timeout: float | None = None,
               env: Mapping[str, str] | None = None, cwd: str | None = None,
               user: str | None = None) -> Generator[Output | Exit, None, None]:
        """Output as it comes, and then the exit. Closing it early kills the command."""
        process = {**describe(command, env, cwd, user, timeout), **given(input=input)}
        return pieces(self._transport.lines("POST", f"{self._path}/exec", process, stream=True))

    def spawn(self, command: Command, *, timeout: float | None = None,
              env: Mapping[str, str] | None = None, cwd: str | None = None,
              user: str | None = None) -> Background:
        id = self._post("execs", describe(command, env, cwd, user, timeout))["id"]
        return Background(self._transport, f"{self._path}/execs/{id}", id)

    def spawned(self) -> list[Background]:
        """Those that any client has started, oldest first."""
        return [Background(self._transport, f"{self._path}/execs/{entry['id']}", entry["id"])
                for entry in self._transport.call("GET", f"{self._path}/execs")["execs"]]

    def read(self, path: str, *, offset: int = 0, limit: int = 1 << 28,
             user: str | None = None) -> bytes:
        """More than `limit` bytes is an error, since the guest decides how large a file is."""
        with self._transport.open("GET", f"{self._path}/file", path=path, offset=offset,
                                  length=limit + 1, user=user) as response:
            data = response.read()
        if len(data) > limit:
            raise Error("too_large", f"{path} is over the limit of {limit} bytes")
        return data

    def write(self, path: str, data: str | bytes, *, mode: int | None = None,
              user: str | None = None) -> None:
        self._transport.call("PUT", f"{self._path}/file", to_bytes(data), path=path, user=user,
                             mode=None if mode is None else f"{mode:o}")

    def logs(self, source: Literal["stdout", "stderr", "both"] = "both") -> bytes:
        with self._transport.open("GET", f"{self._path}/logs", raw=source) as response:
            return response.read()

    # The workspace

    def diff(self, *paths: str, format: Literal["patch", "stat", "json"] = "patch") -> Diff:
        with self._transport.open("POST", f"{self._path}/diff",
                                  {"format": format, "paths": paths}) as response:
            counts = json.loads(response.headers["Sandboxd-Outcome"])["result"]
            return Diff(response.read().decode(errors="replace"), counts["changes"],
                        counts["digest"], paths)

    def apply(self, diff: Diff) -> None:
        """Writes exactly that diff into the project, or nothing."""
        with self._transport.open("POST", f"{self._path}/apply",
                                  {"digest": diff.digest, "paths": diff.paths}) as response:
            response.read()

    # Checkpoints

    def checkpoint(self, tag: str | None = None, *, replace: bool = False) -> str:
        saved: str = self._post("checkpoints", given(tag=tag, replace=replace))["tag"]
        return saved

    def checkpoints(self) -> list[str]:
        reply = self._transport.call("GET", f"{self._path}/checkpoints")
        return [checkpoint["tag"] for checkpoint in reply["checkpoints"]]

    def rollback(self, tag: str, *, wait: float | None = None) -> None:
        self._post("rollback", {"tag": tag}, wait=duration(wait))

    def fork(self, name: str | None = None, tag: str | None = None, *,
             labels: Mapping[str, str] | None = None, ceilings: Ceilings | None = None,
             wait: float | None = None) -> "Sandbox":
        """From a checkpoint, or from this moment."""
        body = given(name=name, tag=tag, labels=label_list(labels), **with_units(ceilings or {}))
        reply = self._post("fork", body, wait=duration(wait))
        return Sandbox(self._transport, reply["id"], reply["name"])

    # Its life

    def inspect(self) -> Json:
        return self._transport.call("GET", self._path)

    def stats(self) -> Json:
        return self._transport.call("GET", f"{self._path}/stats")

    def grant(self, grant: Json, secret: str | None = None) -> None:
        self._post("grants", given(grant=grant, secret=secret))

    def revoke(self, grant: Json) -> None:
        self._post("revocations", {"grant": grant})

    def update(self, ceilings: Ceilings) -> None:
        self._post("update", with_units(ceilings))

    def renew(self) -> float:
        """Gives the seconds that its lease now has."""
        return float(self._post("renew")["lease_left_ms"]) / 1000

    @contextmanager
    def renewing(self) -> Iterator["Sandbox"]:
        """Keeps its lease, so that it stops only if this program dies or leaves the block."""
        def keep(term: float) -> None:
            while not done.wait(term / 4):
                with suppress(Error):
                    term = self.renew()

        done = threading.Event()
        thread = threading.Thread(target=keep, args=[self.renew()], daemon=True)
        thread.start()
        try:
            yield self
        finally:
            done.set()
            thread.join()

    def stop(self, timeout: float | None = None) -> None:
        self._post("stop", given(timeout=duration(timeout)))

    def start(self, *, wait: float | None = None) -> None:
        self._post("start", wait=duration(wait))

    def remove(self, *, force: bool = False) -> None:
        """Without `force`, it refuses one that runs or has unapplied changes."""
        self._transport.call("DELETE", self._path, force=force)
