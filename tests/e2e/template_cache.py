"""Passes templates from one test's home to the next, or each test would boot cold and make one."""

import json
import os
import shutil
import time
from contextlib import suppress
from pathlib import Path

from archives import BUILD

CACHE = BUILD / "test-templates"
KEPT = 12
PATIENCE = 10  # seconds, for one that is being made


def files_of(record: Path) -> tuple[Path, Path]:
    name = json.loads(record.read_text())["digest"].removeprefix("sha256:")
    return record.with_name(f"{name}.img"), record.with_name(f"{name}.stamp")


def link_missing(source: Path, target: Path) -> None:
    """Across filesystems, or into a build that is read-only, it does nothing."""
    for record in source.glob("*.json"):
        with suppress(OSError, ValueError):
            if not (target / record.name).exists():
                image, stamp = files_of(record)
                target.mkdir(mode=0o700, exist_ok=True)
                os.link(image, target / image.name)
                shutil.copy(stamp, target)
                os.link(record, target / record.name)


def borrow(home: Path) -> None:
    link_missing(CACHE, home / "templates")


def give_back(home: Path) -> None:
    deadline = time.monotonic() + PATIENCE
    while (home / "templates/draft").exists() and time.monotonic() < deadline:
        time.sleep(0.05)
    link_missing(home / "templates", CACHE)
    with suppress(OSError):
        for record in sorted(CACHE.glob("*.json"), key=os.path.getmtime)[:-KEPT]:
            for path in (*files_of(record), record):
                path.unlink(missing_ok=True)
