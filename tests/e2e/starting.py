"""For tests and benchmarks of how a guest starts: cold, from a template, or as a spare."""

import json
import re
from pathlib import Path
from typing import Any

from archives import Json
from harness import Node, Result, Word, own_threads, wait_for


def set_policy(node: Node, capacity: Json | None = None, **start: Any) -> None:
    (node.home / "node-policy.json").write_text(json.dumps({"start": start, "capacity": capacity}))


def origin_of(result: Result) -> str:
    """Of a launch with --timings."""
    result.ok()
    [origin] = re.findall(r"^total .* origin: (\w+)$", result.err, re.M)
    return str(origin)


def probe(node: Node, *flags: Word, image: str = "busybox") -> str:
    return origin_of(node.ctl("run", "--timings", *flags, image, "true"))


def templates(node: Node) -> dict[str, Path]:
    """By digest."""
    return {f"sha256:{path.stem}": path for path in node.home.glob("templates/*.img")}


def ledger(node: Node) -> Json:
    node.names()
    described: Json = node.api("GET", "/v1/stats")[1]["ledger"]
    return described


def await_maker(node: Node) -> None:
    """Until the template that the last launch lacked is made, or is given up."""
    daemon = node.daemon_pid()
    wait_for(lambda: own_threads(daemon) == 1, "the daemon's workers to end")


def prime(node: Node, *flags: Word, image: str = "busybox") -> None:
    """Afterwards there is a template for such launches."""
    if probe(node, *flags, image=image) == "cold":
        await_maker(node)


def await_spares(node: Node, count: int = 1) -> None:
    wait_for(lambda: int(ledger(node)["spares"]) >= count, "a spare")
