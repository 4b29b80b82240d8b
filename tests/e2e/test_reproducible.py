"""The guest's kernel and init are the same bytes wherever and whenever they are built."""

import json
import os
import shutil
import subprocess
import time
from pathlib import Path

import pytest

from archives import BUILD, digest
from roots import REPOSITORY

pytestmark = [pytest.mark.slow, pytest.mark.plain, pytest.mark.timeout(3600)]


@pytest.mark.parametrize("name", ["init.cpio", "vmlinux"])
def test_it_rebuilds_to_the_same_bytes(tmp_path: Path, name: str) -> None:
    source, build = tmp_path / "source", tmp_path / "elsewhere"
    shutil.copytree(REPOSITORY, source, copy_function=shutil.copy, ignore=lambda folder, names: [
        name for name in names
        if Path(folder) == REPOSITORY and name.startswith(("build", "."))])
    # Compilers and archivers take SOURCE_DATE_EPOCH for the date, so to them it is another day.
    env = {**os.environ, "SANDBOXD_CACHE": str(tmp_path / "cache"), "TZ": "Asia/Tokyo",
           "LC_ALL": "C.UTF-8", "SOURCE_DATE_EPOCH": str(int(time.time()) + 400 * 86400)}
    kernel = "" if name == "vmlinux" else (BUILD / "lib/sandboxd/vmlinux").resolve()
    for command in (["cmake", "-S", str(source), "-B", str(build), "-G", "Ninja",
                     f"-DSANDBOXD_KERNEL={kernel}"], ["ninja", "-C", str(build), "guest"]):
        subprocess.run(command, env=env, umask=0o077, check=True)

    expected = json.loads((BUILD / "lib/sandboxd/guest.json").read_text())
    assert digest((build / "lib/sandboxd" / name).read_bytes()) == expected[name]
