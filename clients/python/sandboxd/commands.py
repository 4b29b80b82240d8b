"""Commands in a sandbox, and what comes of them. All output is the guest's, and may be hostile."""

import base64
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Literal

from .transport import Error, Json, Transport, duration, given

# A line for /bin/sh, or a program and its arguments.
Command = str | Sequence[str | PurePath]


def describe(command: Command | None, env: Mapping[str, str] | None, cwd: str | None,
             user: str | None, timeout: float | None = None) -> Json:
    args = ["/bin/sh", "-c", command] if isinstance(command, str) else command or ()
    return given(args=list(args), cwd=cwd, user=user, timeout=duration(timeout),
                 env=[f"{name}={value}" for name, value in (env or {}).items()])


def to_bytes(data: str | bytes) -> bytes:
    return data.encode() if isinstance(data, str) else data


def encode(data: str | bytes | None) -> str | None:
    return None if data is None else base64.b64encode(to_bytes(data)).decode()


@dataclass(frozen=True)
class Exit:
    code: int
    cause: str  # "exit", "signal", "timeout", "memory", "disk", "killed" and so on

    @property
    def timed_out(self) -> bool:
        return self.cause == "timeout"

    @staticmethod
    def parse(exit: Json) -> "Exit":
        """A failure of sandboxd's own is raised, so that it never passes for the command's."""
        if "error" in exit:
            raise Error.parse(exit["error"])
        return Exit(exit["code"], exit["cause"])


@dataclass(frozen=True)
class Output:
    """A piece of a stream. A notice is the host's word, such as what was denied."""

    source: Literal["stdout", "stderr", "notice"]
    text: str


@dataclass(frozen=True)
class Result(Exit):
    stdout_bytes: bytes
    stderr_bytes: bytes
    omitted: int  # bytes left out of the middle of output that is over the limit
    notices: list[str]
    sandbox: str

    @property
    def stdout(self) -> str:
        return self.stdout_bytes.decode(errors="replace")

    @property
    def stderr(self) -> str:
        return self.stderr_bytes.decode(errors="replace")

    def check(self) -> "Result":
        if self.code != 0:
            raise CommandFailed(self)
        return self

    @staticmethod
    def fetch(transport: Transport, path: str, body: Json, **query: object) -> "Result":
        reply = transport.call("POST", path, body, encoding="base64", max_output="16M", **query)
        exit = Exit.parse(reply["exit"])
        return Result(exit.code, exit.cause, base64.b64decode(reply["stdout"]),
                      base64.b64decode(reply["stderr"]),
                      reply["stdout_omitted"] + reply["stderr_omitted"],
                      [notice["text"] for notice in reply["notices"]], reply.get("name", ""))


class CommandFailed(Exception):
    def __init__(self, result: Result) -> None:
        super().__init__(result)
        self.result = result

    def __str__(self) -> str:
        result = self.result
        return f"the command ended with {result.code} ({result.cause}): {result.stderr[-500:]!r}"


@dataclass(frozen=True)
class Background:
    """A command that runs with no client, for as long as its sandbox does."""

    _transport: Transport = field(repr=False, compare=False)
    _path: str = field(repr=False)
    id: str

    def wait(self, timeout: float | None = None) -> Exit | None:
        """None if it still runs after `timeout` seconds."""
        while True:
            state = self._transport.call("GET", self._path, wait=duration(timeout) or "1h")
            if "exit" in state:
                return Exit.parse(state["exit"])
            if timeout is not None:
                return None

    def output(self, source: Literal["stdout", "stderr", "both"] = "both") -> bytes:
        with self._transport.open("GET", f"{self._path}/logs", raw=source) as response:
            return response.read()

    def kill(self, signal: str = "KILL") -> None:
        self._transport.call("POST", f"{self._path}/kill", {"signal": signal})
