"""What the benchmarks of files share: a source tree, and a guest that has git."""

from pathlib import Path

import roots
from folders import commit_all, git
from harness import Box, Node, Word

FOLDER_SIZE = 100


def make_tree(top: Path, count: int, start: int = 0) -> Path:
    """Small files, each different, in groups of 10,000."""
    for first in range(start, count, FOLDER_SIZE):
        folder = top / f"group{first // 10_000}/folder{first}"
        folder.mkdir(parents=True)
        for number in range(first, first + FOLDER_SIZE):
            (folder / f"file{number}.c").write_text(f"int value{number};\n" * 20)
    return top


def make_repository(top: Path, count: int) -> Path:
    git(commit_all(make_tree(top, count)), "gc", "-q")
    return top


def create_debian(node: Node, name: str, *flags: Word) -> Box:
    node.ok("image", "import", roots.debian_tarball(), "debian")
    return node.create(name, "--memory", "1G", *flags, image="debian")


def guest_seconds(box: Box, command: str) -> float:
    """By the guest's clock, which leaves out the cost of an exec. The command prints nothing."""
    return float(box.node.ok("exec", box.name, "bash", "-c",
                             f"TIMEFORMAT=%R; {{ time {{ {command}; }}; }} 2>&1"))


def status_seconds(box: Box, folder: str) -> float:
    return guest_seconds(box, f"git -C {folder} status --porcelain")
