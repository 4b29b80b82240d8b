"""--systemd-cgroup, with a real systemd and cgroup v2, in the lab. One boot serves every test."""

import json
import shlex
from pathlib import Path

import pytest

import lab
from archives import BUILD
from bundles import make_config
from harness import MIB

pytestmark = [pytest.mark.plain, pytest.mark.slow]
CGROUP = "/pods.slice/pods-a.slice/engine-one.scope/container"

BOOT = r"""
mkdir /run/units
unit() { printf '[Unit]\nDefaultDependencies=no\n%b\n' "$2" >"/run/units/$1"; }
unit dbus.socket '[Socket]\nListenStream=/run/dbus/system_bus_socket'
unit dbus.service 'Requires=dbus.socket\n[Service]\nType=notify
ExecStart=/usr/bin/dbus-daemon --system --address=systemd: --nofork --nopidfile'
unit conmon-test.service 'Requires=dbus.service\nAfter=dbus.service
SuccessAction=exit-force\nFailureAction=exit-force
[Service]\nType=oneshot\nExecStart=/bin/bash /run/test\nStandardOutput=file:/run/output'
container=lab SYSTEMD_UNIT_PATH=/run/units:/run/systemd/transient \
    unshare --pid --fork --mount-proc /lib/systemd/systemd --system \
    --unit=conmon-test.service >/dev/null 2>&1
cat /run/output
"""

TEST = r"""
section() { printf '\n=== %s\n' "$1"; }
runtime() { sandbox-runtime --home /run/home --systemd-cgroup "$@"; }
export SANDBOXD_HOME=/run/home
until busctl status org.freedesktop.systemd1 >/dev/null 2>&1; do sleep 0.2; done

runtime run -d -b /run/bundle --pid-file /run/pid one
systemctl daemon-reload
section place
cat "/proc/$(cat /run/pid)/cgroup"
systemctl is-active engine-one.scope
section daemon
cat "/proc/$(pidof sandboxd)/cgroup"
section limits
(cd "/sys/fs/cgroup$cgroup" && cat memory.max cpu.weight cpuset.cpus memory.high)
section exec
runtime exec one uname -r
section stats
runtime events --stats one
section oom
runtime exec one touch /go
until runtime state one | grep -q stopped; do sleep 0.2; done
grep '^oom_kill ' /sys/fs/cgroup/pods.slice/memory.events
runtime delete one
section gone
while systemctl -q is-active engine-one.scope; do sleep 0.2; done
find /sys/fs/cgroup -name '*.scope' ! -name init.scope
sandboxctl shutdown
"""


@pytest.fixture(scope="module")
def seen(busybox_root: Path) -> dict[str, str]:
    config = make_config(["sh", "-c", "until [ -e /go ]; do sleep 0.2; done;"
                          "exec dd if=/dev/zero of=/dev/null bs=512M count=1"], "one")
    config["root"]["path"] = str(busybox_root)
    config["linux"].update(cgroupsPath="pods-a.slice:engine:one", resources={
        "memory": {"limit": 128 * MIB}, "cpu": {"shares": 1024, "cpus": "0"},
        "unified": {"memory.high": str(256 * MIB)}})
    test = f"PATH={shlex.quote(str(BUILD.resolve()))}/bin:$PATH cgroup={CGROUP}\n{TEST}"
    output = lab.run(f"mkdir /run/bundle\necho {shlex.quote(json.dumps(config))} "
                     f">/run/bundle/config.json\necho {shlex.quote(test)} >/run/test\n{BOOT}").ok()
    before, *sections = (section.partition("\n") for section in output.split("\n=== "))
    assert not "".join(before), output
    return {name: text for name, _, text in sections}


def test_the_container_is_in_a_scope_that_goes_with_it(seen: dict[str, str]) -> None:
    assert seen["place"].splitlines() == [f"0::{CGROUP}", "active"]
    assert seen["exec"].endswith("-sandboxd\n") and seen["gone"] == ""


def test_limits_outlast_a_reload_of_systemd(seen: dict[str, str]) -> None:
    memory, *others = seen["limits"].splitlines()
    assert 120 * MIB < int(memory) <= 128 * MIB and others == ["39", "0", str(256 * MIB)]
    assert json.loads(seen["stats"])["data"]["memory"]["usage"]["usage"] > 0


def test_a_kill_for_memory_is_counted_by_the_host(seen: dict[str, str]) -> None:
    assert seen["oom"] == "oom_kill 1\n"


def test_the_daemon_leaves_the_cgroup_of_a_containers_monitor(seen: dict[str, str]) -> None:
    assert seen["daemon"] == "0::/\n"
