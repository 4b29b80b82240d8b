"""Ceilings on cgroup v2 and KVM, inside the lab. One boot of the lab serves every test."""

import json
import shlex
from typing import Any

import pytest

import lab
from archives import BUILD
from harness import MIB
from roots import REPOSITORY

pytestmark = [pytest.mark.plain, pytest.mark.slow]

SCRIPT = r"""
set -eu
export SANDBOXD_HOME=/run/home
section() { printf '\n=== %s\n' "$1"; }
limits() { cat "/sys/fs/cgroup/sandboxd-$id"/{memory.max,cpu.max}; }
stats() { curl -qsS --unix-socket $SANDBOXD_HOME/sandboxd.sock http://sandboxd/v1/stats; }
trap '[ $? = 0 ] || dmesg | tail -n 8' EXIT

"$repository/packaging/busybox-root" /run/root
sandboxctl image import /run/root busybox
sandboxctl create --name dev --memory 256M --disk 64M busybox >/dev/null
id=$(sandboxctl inspect dev | sed -n 's/^  "id": "\(.*\)",$/\1/p')
sandboxctl exec dev dd if=/dev/zero of=/dev/shm/held bs=1M count=70 2>/dev/null
section busy
sandboxctl update dev --memory 86M 2>&1 || true
limits

sandboxctl exec dev sh -c 'yes >/dev/null & yes >/dev/null &'
sandboxctl update dev --cpus 0.3 --memory 160M 2>/dev/null
section lowered
limits
section first
stats
sleep 10
section second
stats

sandboxctl update dev --cpus 1
section hog
sandboxctl exec dev dd if=/dev/zero of=/dev/null bs=130M count=1 2>/dev/null || echo "status $?"
sandboxctl stop dev
section audit
sandboxctl audit show --json
sandboxctl rm dev
sandboxctl shutdown
section leftovers
find /sys/fs/cgroup -name 'sandboxd-*'
"""


@pytest.fixture(scope="module")
def seen() -> dict[str, str]:
    output = lab.run(f"PATH={shlex.quote(str(BUILD.resolve()))}/bin:$PATH\n"
                     f"repository={shlex.quote(str(REPOSITORY))}\n{SCRIPT}").ok()
    sections = (section.partition("\n") for section in output.split("\n=== ")[1:])
    return {name: text for name, _, text in sections}


def of_kind(seen: dict[str, str], kind: str) -> list[Any]:
    return [record["host"] for record in map(json.loads, seen["audit"].splitlines())
            if record.get("kind") == kind]


def test_limits_change_unless_the_memory_is_in_use(seen: dict[str, str]) -> None:
    assert "the sandbox holds" in seen["busy"]
    assert seen["busy"].split()[-3:] == [str(256 * MIB), "100000", "100000"]
    assert seen["lowered"].split() == [str(160 * MIB), "30000", "100000"]


def test_a_spinning_guest_is_held_to_its_cpus(seen: dict[str, str]) -> None:
    [first], [second] = (json.loads(seen[name])["sandboxes"] for name in ("first", "second"))
    used = (second["cpu_us"] - first["cpu_us"]) / (second["uptime_ms"] - first["uptime_ms"]) / 1000
    print(f"used {used:.3f} of 0.3 CPUs")
    assert 0.1 < used <= 0.3 * 1.05
    assert second["throttled_us"] > first["throttled_us"] and second["hits"]["cpus"] > 0
    assert 70 * MIB < second["memory"] - second["memory_cache"] <= 160 * MIB
    assert second["host_threads"] > 1 and second["oom_kills"] == 0 and "io_writes" in second


def test_a_memory_hog_is_killed_from_outside(seen: dict[str, str]) -> None:
    [ended] = of_kind(seen, "exit")
    print(f"peaked at {ended['memory_peak'] / MIB:.1f} of 160 MiB")
    assert seen["hog"] == "status 137\n" and ended["cause"] == "memory"
    assert 150 * MIB < ended["memory_peak"] <= 160 * MIB * 1.05
    assert {"cpus", "memory"} <= {hit["ceiling"] for hit in of_kind(seen, "ceiling")}
    assert seen["leftovers"] == ""
