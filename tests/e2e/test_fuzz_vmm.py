"""Runs the fuzzer of the monitor's devices, from nothing, for a fixed number of inputs."""

import re
import subprocess
from pathlib import Path

import pytest

from roots import REPOSITORY

DEVICES = ["balloon", "block", "board", "console", "guest_memory", "virtio", "virtq"]


@pytest.mark.plain
@pytest.mark.parametrize("runs", [5_000, pytest.param(500_000, marks=pytest.mark.slow)])
def test_devices_survive_the_fuzzer(tmp_path: Path, runs: int) -> None:
    subprocess.run(["clang", "-O1", "-g", "-D_GNU_SOURCE", "-I.", "-o", tmp_path / "fuzzer",
                    "-fsanitize=fuzzer,address,undefined", "-fno-sanitize-recover=all",
                    "tests/fuzz/vmm_devices.c", *(f"runtime/vmm/{name}.c" for name in DEVICES)],
                   cwd=REPOSITORY, check=True)
    done = subprocess.run(["./fuzzer", "-seed=1", f"-runs={runs}", "-max_len=512", "-len_control=0",
                           "-timeout=60"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-4000:]
    assert re.search(rf"^Done {runs} runs", done.stderr, re.M)
