"""Installations of the tests' own, in folders that any user can read."""

import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from archives import BUILD

SOURCE = Path(__file__).resolve().parents[2]


def install(build: Path, prefix: Path) -> None:
    subprocess.run(["cmake", "--install", build, "--prefix", prefix], check=True,
                   stdout=subprocess.DEVNULL, umask=0o022)


@contextmanager
def installed(build: Path = BUILD, name: str = "prefix") -> Iterator[Path]:
    with TemporaryDirectory(prefix="sandboxd-install-") as folder:
        os.chmod(folder, 0o755)
        install(build, Path(folder, name))
        yield Path(folder, name)
