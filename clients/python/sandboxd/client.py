"""The way in: launching, finding and removing sandboxes."""

import os
from collections.abc import Generator, Mapping, Sequence
from pathlib import Path
from typing import Literal, TypedDict

from .commands import Command, Result, describe, encode
from .sandbox import Sandbox, label_list
from .transport import Error, Json, Transport, duration, given, segment

Pull = Literal["never", "missing", "always"]


class Policy(TypedDict, total=False):
    """As in a policy file. Paths in `mounts` are absolute."""

    workspace: str | Path
    allow: Sequence[str | Json]
    mounts: Sequence[str | Json]
    publish: Sequence[str | int | Json]
    volumes: Sequence[str | Json]
    memory: str
    cpus: float
    disk: str
    timeout: str
    lease: str
    disk_iops: int
    disk_bandwidth: str
    mount_bytes: str
    mount_files: int
    net_bandwidth: str
    connections: int
    output_kept: str
    record_rate: int


def plan(image: str, policy: Policy | None, secrets: Mapping[str, str] | None,
         labels: Mapping[str, str] | None, process: Json) -> Json:
    asked: Json = {**(policy or {}), "secrets": list(secrets or {})}
    if "workspace" in asked:
        asked["workspace"] = os.path.abspath(asked["workspace"])
    return given(image=image, policy=asked, secrets=dict(secrets or {}), labels=label_list(labels),
                 process=process)


class Client:
    """With no `socket` it finds this user's daemon, and starts it through sandboxctl if need be."""

    def __init__(self, socket: str | Path | None = None) -> None:
        self.transport = Transport(None if socket is None else Path(socket))

    def create(self, image: str, command: Command | None = None, *, name: str | None = None,
               policy: Policy | None = None, secrets: Mapping[str, str] | None = None,
               labels: Mapping[str, str] | None = None, env: Mapping[str, str] | None = None,
               cwd: str | None = None, user: str | None = None, reuse: bool = False,
               pull: Pull = "never", wait: float | None = None) -> Sandbox:
        """`secrets` maps NAME@HOST to a value, which the guest never sees.

        With `reuse`, a sandbox of that name which came from the same arguments is given as it is,
        so the call is safe to repeat. `wait` is how many seconds to queue on a full node.
        """
        body = {**plan(image, policy, secrets, labels, describe(command, env, cwd, user)),
                **given(name=name, keep=True)}
        method, path = ("PUT", f"/{segment(name or '')}") if reuse else ("POST", "")
        return self.wrap(self.transport.call(method, f"/v1/sandboxes{path}", body, pull=pull,
                                             wait=duration(wait)))

    def run(self, image: str, command: Command | None = None, *, input: str | bytes | None = None,
            policy: Policy | None = None, secrets: Mapping[str, str] | None = None,
            labels: Mapping[str, str] | None = None, env: Mapping[str, str] | None = None,
            cwd: str | None = None, user: str | None = None, pull: Pull = "never",
            wait: float | None = None) -> Result:
        """One command in a sealed sandbox, which is then gone unless its workspace has changes."""
        process = {**describe(command, env, cwd, user), **given(input=encode(input))}
        body = {**plan(image, policy, secrets, labels, process), "sealed": True}
        return Result.fetch(self.transport, "/v1/runs", body, pull=pull, wait=duration(wait))

    def wrap(self, description: Json) -> Sandbox:
        return Sandbox(self.transport, description["id"], description["name"])

    def get(self, name: str) -> Sandbox:
        return self.wrap(self.transport.call("GET", f"/v1/sandboxes/{segment(name)}"))

    def find(self, labels: Mapping[str, str | None] | None = None, *,
             status: str | None = None) -> list[Sandbox]:
        """Those that have all the labels. A value of None matches any."""
        reply = self.transport.call("GET", "/v1/sandboxes", label=label_list(labels), status=status)
        return [self.wrap(description) for description in reply["sandboxes"]]

    def remove(self, labels: Mapping[str, str | None], *, status: str | None = None,
               force: bool = False) -> list[str]:
        """Removes all that it can of those, and then raises the first failure, if any."""
        reply = self.transport.call("DELETE", "/v1/sandboxes", label=label_list(labels),
                                    status=status, force=force)
        if reply["failed"]:
            raise Error.parse(reply["failed"][0]["error"])
        return list(reply["removed"])

    def events(self, sandbox: str | None = None, *, kinds: Sequence[str] = (),
               after: int | None = None) -> Generator[Json, None, None]:
        """Audit records from this call on, or after a `seq`. It ends if the daemon stops."""
        return self.transport.lines("GET", "/v1/events", sandbox=sandbox, after=after,
                                    kind=",".join(kinds) or None)

    def request(self, method: str, path: str, body: Json | None = None, /, **query: object) -> Json:
        """Any other route whose reply is JSON."""
        return self.transport.call(method, path, body, **query)
