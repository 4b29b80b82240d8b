"""The way in: launching, finding and removing sandboxes."""

import os
from collections.abc import Generator, Mapping, Sequence
from pathlib import Path
from typing import Literal

from .commands import Command, Result, describe, encode
from .sandbox import Ceilings, Sandbox, label_list, with_units
from .transport import Error, Json, Transport, duration, given, segment

Pull = Literal["never", "missing", "always"]


class Policy(Ceilings, total=False):
    """As in a policy file. Paths in `mounts` are absolute."""

    workspace: str | Path
    allow: Sequence[str | Json]
    mounts: Sequence[str | Json]
    publish: Sequence[str | int | Json]
    volumes: Sequence[str | Json]


def plan(image: str, policy: Policy | None, secrets: Mapping[str, str] | None,
         labels: Mapping[str, str] | None, process: Json) -> Json:
    asked: Json = {**with_units(policy or {}), "secrets": sorted(secrets or {})}
    if "workspace" in asked:
        asked["workspace"] = os.path.abspath(asked["workspace"])
    return given(image=image, policy=asked, secrets=dict(secrets or {}), labels=label_list(labels),
                 process=process)


class Client:
    """With no `socket` it finds this user's daemon, and starts it through sandboxctl if need be."""

    def __init__(self, socket: str | Path | None = None) -> None:
        self._transport = Transport(None if socket is None else Path(socket))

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
        return self._wrap(self._transport.call(method, f"/v1/sandboxes{path}", body, pull=pull,
                                               wait=duration(wait)))

    def run(self, image: str, command: Command | None = None, *, input: str | bytes | None = None,
            policy: Policy | None = None, secrets: Mapping[str, str] | None = None,
            labels: Mapping[str, str] | None = None, env: Mapping[str, str] | None = None,
            cwd: str | None = None, user: str | None = None, pull: Pull = "never",
            wait: float | None = None, timeout: float | None = None) -> Result:
        """One command in a sealed sandbox, which is then gone unless its workspace has changes."""
        if timeout is not None:
            policy = (policy or Policy()).copy()
            policy["timeout"] = timeout
        process = {**describe(command, env, cwd, user), **given(input=encode(input))}
        body = {**plan(image, policy, secrets, labels, process), "sealed": True}
        return Result.fetch(self._transport, "/v1/runs", body, pull=pull, wait=duration(wait))

    def _wrap(self, description: Json) -> Sandbox:
        return Sandbox(self._transport, description["id"], description["name"])

    def get(self, name: str) -> Sandbox:
        return self._wrap(self._transport.call("GET", f"/v1/sandboxes/{segment(name)}"))

    def find(self, labels: Mapping[str, str | None] | None = None, *,
             status: str | None = None) -> list[Sandbox]:
        """Those that have all the labels. A value of None matches any."""
        reply = self._transport.call("GET", "/v1/sandboxes", label=label_list(labels),
                                     status=status)
        return [self._wrap(description) for description in reply["sandboxes"]]

    def remove(self, labels: Mapping[str, str | None], *, status: str | None = None,
               force: bool = False) -> list[str]:
        """Removes all that it can of those, and then raises the first failure, if any."""
        reply = self._transport.call("DELETE", "/v1/sandboxes", label=label_list(labels),
                                     status=status, force=force)
        if reply["failed"]:
            raise Error.parse(reply["failed"][0]["error"])
        return list(reply["removed"])

    def events(self, sandbox: str | None = None, *, kinds: Sequence[str] = (),
               after: int | None = None) -> Generator[Json, None, None]:
        """Audit records from this call on, or after a `seq`. It never ends but by an error."""
        return self._transport.lines("GET", "/v1/events", sandbox=sandbox, after=after,
                                     kind=",".join(kinds) or None)

    def request(self, method: str, path: str, body: Json | None = None, /, **query: object) -> Json:
        """Any other route whose reply is JSON."""
        return self._transport.call(method, path, body, **query)
