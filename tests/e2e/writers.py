"""Many writers for a node's audit log: stand-ins for shims, which its real daemon adopts."""

import json
import os
from dataclasses import dataclass

from harness import Node, finish, read_line


@dataclass
class Flood:
    seconds: float
    quiet_waits: list[float]  # for each record of the one writer that does not flood


def flood(node: Node, records: int, writers: int, window: int) -> Flood:
    """The writers are named writer0 and so on; the quiet one is last. Needs the image busybox."""
    model = node.home / "sandboxes" / node.create("model").inspect()["id"]
    stored = json.loads((model / "sandbox.json").read_text())
    node.ok("rm", "-f", "model")
    node.ok("shutdown")

    folders = [model.with_name(os.urandom(len(model.name) // 2).hex()) for _ in range(writers + 1)]
    for number, folder in enumerate(folders):
        folder.mkdir()
        stored["plan"].update(name=f"writer{number}", keep=False)
        (folder / "sandbox.json").write_text(json.dumps(stored))
    program = node.spawn(node.build / "tests/bench-audit", str(records), str(window), *folders)
    assert read_line(program) == "listening\n"
    assert len(node.names()) == len(folders)

    figures = [line.split() for line in finish(program, b"\n").ok().splitlines()]
    return Flood(float(figures[-1][1]), [float(value) for _, value in figures[:-1]])
