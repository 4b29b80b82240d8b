"""guest/counter.c: a workload whose answers show that it is the same process, and how far it is."""

import shutil
from pathlib import Path

from archives import BUILD
from harness import Result

PROGRAM = BUILD / "tests/e2e/guest/counter"
PORT = 7000
# It listens a moment after it starts.
ASK = f"until echo | nc 127.0.0.1 {PORT} 2>/dev/null; do sleep 0.1; done"
QUIT = f"echo quit | nc 127.0.0.1 {PORT}"


def add_to(root: Path) -> Path:
    shutil.copy(PROGRAM, root / "bin")
    return root


def answer(result: Result) -> tuple[str, int]:
    """The token and the count, in what ASK printed."""
    token, count = result.ok().split()
    return token, int(count)
