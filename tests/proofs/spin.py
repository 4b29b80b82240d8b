"""Searches every state of the model with Spin."""

import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

MODEL = "tests/proofs/sandbox.pml"


@dataclass
class Search:
    states: int
    violated: str | None  # the assertion
    unreached: list[str]
    log: str


def search(model: Path, folder: Path) -> Search:
    """Breadth first, so that the trail left in `folder` by a violation is a shortest one."""
    for command in (["spin", "-a", shutil.copy(model, folder)],
                    ["gcc", "-w", "-DSAFETY", "-DBFS", "-o", "pan", "pan.c"], ["./pan", "-w20"]):
        log = subprocess.run(command, cwd=folder, check=True, text=True,
                             stdout=subprocess.PIPE).stdout
    states = re.search(r"(\d+) states, stored", log)
    violation = re.search(r"assertion violated +(.*) \(at depth", log)
    assert states, log
    assert violation or ("errors: 0" in log and "not completed" not in log
                         and "too small" not in log), log
    unreached = re.findall(r"^\t.*, state \d+, \"(?!-end-)(.*)\"$", log, re.M)
    return Search(int(states[1]), violation[1] if violation else None, unreached, log)
