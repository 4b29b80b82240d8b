"""Fills and reads a node's audit log without booting anything."""

import json
import time
from pathlib import Path
from typing import Any

from archives import Json
from harness import Node, Word


def spool(node: Node, *kinds: str, name: str = "dev", host: Json | None = None,
          happened: str | None = None) -> None:
    """As a shim does while no daemon runs."""
    when = happened or time.strftime("%FT%T", time.gmtime())
    for number, kind in enumerate(kinds):
        entry = {"kind": kind, "sandbox": name.encode().hex(), "name": name, "host": host or {}}
        (node.home / f"spool/{name}-{number:08}.json").write_text(
            json.dumps({"version": 1, "happened": f"{when}.000000Z", "entry": entry}))


def add_records(node: Node, *kinds: str, **details: Any) -> None:
    """Takes what `spool` takes, and leaves a new daemon running."""
    node.ok("shutdown")
    spool(node, *kinds, **details)
    node.ok("audit", "head")


def configure(node: Node, **settings: object) -> None:
    (node.home / "audit.json").write_text(json.dumps(settings))
    node.ok("shutdown")


def shown(node: Node, *flags: Word) -> list[int]:
    return [json.loads(line)["seq"]
            for line in node.ok("audit", "show", "--json", *flags).splitlines()]


def save(node: Node, path: Path, *words: Word) -> Path:
    """Keeps what an audit command prints."""
    path.write_text(node.ok("audit", *words))
    return path
