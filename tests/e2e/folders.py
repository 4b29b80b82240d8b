"""Folders on the host as plain data, to set them up and to compare them."""

import os
import subprocess
from collections.abc import Mapping
from pathlib import Path

GIT = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.com",
       "-c", "init.defaultBranch=main", "-c", "safe.directory=*"]


def fill(folder: Path, files: Mapping[str, str]) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def contents(folder: Path) -> dict[str, str]:
    """Each file's text, each link's target after "-> ", and "/" for each empty folder."""
    found = {}
    for path in folder.rglob("*"):
        name = str(path.relative_to(folder))
        if path.is_symlink():
            found[name] = f"-> {os.readlink(path)}"
        elif not path.is_dir():
            found[name] = path.read_bytes().decode(errors="surrogateescape")
        elif not any(path.iterdir()):
            found[name] = "/"
    return found


def git(folder: Path, *args: str | Path, input: str | None = None) -> str:
    return subprocess.check_output([*GIT, *args], cwd=folder, input=input, text=True)


def commit_all(folder: Path) -> Path:
    git(folder, "init", "-q")
    git(folder, "add", "-A")
    git(folder, "-c", "gc.auto=0", "commit", "-qm", "first")
    return folder
