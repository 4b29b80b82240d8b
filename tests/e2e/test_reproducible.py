"""The guest's kernel and init are the same bytes wherever they are built."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from archives import BUILD, digest
from roots import REPOSITORY

pytestmark = [pytest.mark.slow, pytest.mark.plain, pytest.mark.timeout(3600)]


def test_guest_rebuilds_to_the_same_bytes(tmp_path: Path) -> None:
    source, build = tmp_path / "source", tmp_path / "elsewhere"
    shutil.copytree(REPOSITORY, source, ignore=lambda folder, names: [
        name for name in names
        if Path(folder) == REPOSITORY and name.startswith(("build", "."))])
    env = {**os.environ, "SANDBOXD_CACHE": str(tmp_path / "cache"), "TZ": "Asia/Tokyo"}
    for command in (["cmake", "-S", str(source), "-B", str(build), "-G", "Ninja"],
                    ["ninja", "-C", str(build), "guest"]):
        subprocess.run(command, env=env, umask=0o077, check=True)

    expected = json.loads((BUILD / "lib/sandboxd/guest.json").read_text())
    for name in ("init.cpio", "vmlinux"):
        assert digest((build / "lib/sandboxd" / name).read_bytes()) == expected[name], name
