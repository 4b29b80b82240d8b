"""HTTP on the daemon's socket, with a connection for each request."""

import http.client
import json
import os
import socket
import struct
import subprocess
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode

Json = dict[str, Any]
SOCKET = "sandboxd.sock"


class Error(Exception):
    """A refusal or a failure. `code` is stable, and `retry` says whether to ask again later."""

    def __init__(self, code: str, message: str, hint: str = "", retry: bool = False) -> None:
        super().__init__(code, message, hint, retry)
        self.code, self.message, self.hint, self.retry = code, message, hint, retry

    def __str__(self) -> str:
        return f"{self.message} ({self.hint})" if self.hint else self.message

    @staticmethod
    def parse(error: Json) -> "Error":
        return Error(error["code"], error["message"], error.get("hint", ""), error["retry"])


def segment(name: str) -> str:
    if not name:
        raise ValueError("a name cannot be empty")
    return quote(name, safe="")


def duration(seconds: float | None) -> str | None:
    return None if seconds is None else f"{max(round(seconds * 1000), 1)}ms"


def given(**members: object) -> Json:
    return {key: value for key, value in members.items() if value is not None}


def find_socket() -> Path:
    if home := os.environ.get("SANDBOXD_HOME"):
        return Path(home, SOCKET).absolute()
    if os.geteuid() == 0:
        return Path("/run/sandboxd", SOCKET)
    state = Path(os.environ.get("XDG_STATE_HOME", ""))
    return (state if state.is_absolute() else Path.home() / ".local/state") / "sandboxd" / SOCKET


def dial(path: Path) -> socket.socket:
    """Through the folder's descriptor, since its path may be too long for an address."""
    folder = os.open(path.parent, os.O_PATH)
    try:
        with socket.socket(socket.AF_UNIX) as connection:
            connection.connect(f"/proc/self/fd/{folder}/{path.name}")
            peer = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
            if struct.unpack("iII", peer)[1] != os.geteuid():
                raise Error("denied", f"the daemon at {path} belongs to another user")
            return connection.dup()
    finally:
        os.close(folder)


def refusal(response: http.client.HTTPResponse) -> Error:
    body = response.read()
    outcome = response.headers["Sandboxd-Outcome"]
    with suppress(ValueError, KeyError):
        error = Error.parse(json.loads(outcome or body)["error"])
        if outcome:
            error.message += "\n" + body.decode(errors="replace").rstrip()
        return error
    return Error("invalid", f"the daemon answered {response.status} {response.reason}")


class Transport:
    def __init__(self, path: Path | None) -> None:
        self.path = path or find_socket()
        self.starts_daemon = path is None

    def connect(self) -> socket.socket:
        try:
            with suppress(FileNotFoundError, ConnectionRefusedError):
                return dial(self.path)
            if self.starts_daemon:
                started = subprocess.run(["sandboxctl", "ls", "-q"], stdin=subprocess.DEVNULL,
                                         capture_output=True, text=True)
                if started.returncode != 0:
                    raise Error("unavailable", started.stderr.strip())
            return dial(self.path)
        except OSError as fault:
            raise Error("unavailable", f"cannot reach the daemon at {self.path}: {fault}",
                        "any sandboxctl command starts it", retry=True) from fault

    @contextmanager
    def open(self, method: str, path: str, body: Json | bytes | None = None, /,
             **query: object) -> Iterator[http.client.HTTPResponse]:
        """Leaving it hangs up, which cancels the request or kills its command."""
        values = {key: int(value) if isinstance(value, bool) else value
                  for key, value in given(**query).items()}
        target = f"{path}?{urlencode(values, True, quote_via=quote)}" if values else path
        data = json.dumps(body, default=os.fspath).encode() if isinstance(body, dict) else body
        with closing(http.client.HTTPConnection("sandboxd")) as connection:
            connection.sock = self.connect()
            try:
                # A request that is too large is answered before it is all sent.
                with suppress(BrokenPipeError, ConnectionResetError):
                    connection.request(method, target, data)
                with connection.getresponse() as response:
                    if response.status >= 400:
                        raise refusal(response)
                    yield response
            except (http.client.HTTPException, ConnectionError) as fault:
                raise Error("interrupted", f"the reply to {method} {path} broke off",
                            "" if method == "GET" else "it may or may not have taken effect",
                            retry=method in ("GET", "PUT")) from fault

    def call(self, method: str, path: str, body: Json | bytes | None = None, /,
             **query: object) -> Json:
        with self.open(method, path, body, **query) as response:
            reply: Json = json.loads(response.read())
            return reply

    def lines(self, method: str, path: str, body: Json | None = None, /,
              **query: object) -> Generator[Json, None, None]:
        """Has been answered by the time it returns, so errors come early and no line is missed."""
        def read() -> Generator[Json, None, None]:
            with self.open(method, path, body, **query) as response:
                yield {}
                for line in response:
                    if not line.endswith(b"\n"):
                        raise http.client.IncompleteRead(line)
                    yield json.loads(line)
                # A caller that wants an end knows its last line, and has stopped by now.
                raise http.client.IncompleteRead(b"")

        lines = read()
        next(lines)
        return lines
