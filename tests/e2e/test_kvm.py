"""Both backends on KVM, with cgroup v2, inside the lab. One boot of it serves every test."""

import json
import shlex

import pytest

import lab
from archives import BUILD
from harness import MIB
from roots import REPOSITORY

pytestmark = pytest.mark.plain

SCRIPT = r"""
set -eu
export SANDBOXD_HOME=/run/home
section() { printf '\n=== %s\n' "$1"; }
node() { curl -qsS --unix-socket $SANDBOXD_HOME/sandboxd.sock http://sandboxd/v1/node; }
trap '[ $? = 0 ] || dmesg | tail -n 8' EXIT

"$repository/packaging/busybox-root" /run/root
sandboxctl image import /run/root busybox
section setup
sandboxctl setup
section task
echo in | sandboxctl run -i --memory 200M busybox sh -c 'cat; uname -r; exit 3' || echo "status $?"
section node
node

timeout 300 sh -c 'until ls $SANDBOXD_HOME/templates/*.json; do sleep 1; done' >/dev/null 2>&1
sandboxctl create --name dev --memory 200M --cpus 0.9 busybox >/dev/null
section inspect
sandboxctl inspect dev
section hypervisor
sandboxctl exec dev sh -c 'dmesg | grep Hypervisor'
section cgroup
(cd /sys/fs/cgroup/sandboxd-* && cat memory.max memory.swap.max cpu.max cgroup.procs)

write() { sandboxctl exec dev sh -c "echo $1 | tee /disk >/dev/shm/memory; sync"; }
write saved
sandboxctl checkpoint dev one >/dev/null
write lost
sandboxctl rollback dev one >/dev/null
section rollback
sandboxctl exec dev cat /disk /dev/shm/memory
write forked
sandboxctl fork dev child >/dev/null
section fork
sandboxctl exec child cat /disk /dev/shm/memory
section tcb
sandboxctl tcb child --json
section child
sandboxctl inspect child
sandboxctl rm -f dev >/dev/null
section processes
cat /sys/fs/cgroup/sandboxd-*/cgroup.procs
sandboxctl rm -f child >/dev/null
sandboxctl shutdown

echo '{"start": {"templates": 0}}' >$SANDBOXD_HOME/node-policy.json
echo 2 >/proc/sys/kernel/io_uring_disabled
section refused
sandboxctl run --memory 256M busybox true || true
section plain-setup
sandboxctl setup
section plain-task
sandboxctl run --memory 256M busybox echo recorded
section plain-node
node
section audit
sandboxctl audit show --json
section verify
sandboxctl audit verify
sandboxctl shutdown
section leftovers
find /sys/fs/cgroup -name 'sandboxd-*'
ls $SANDBOXD_HOME/sandboxes
"""


@pytest.fixture(scope="module")
def seen() -> dict[str, str]:
    output = lab.run(f"PATH={shlex.quote(str(BUILD.resolve()))}/bin:$PATH\n"
                     f"repository={shlex.quote(str(REPOSITORY))}\n{SCRIPT}").ok()
    sections = (section.partition("\n") for section in output.split("\n=== ")[1:])
    return {name: text for name, _, text in sections}


def test_task_runs_on_kvm_with_no_consent_to_emulate(seen: dict[str, str]) -> None:
    echoed, release, status = seen["task"].splitlines()
    assert (echoed, status) == ("in", "status 3") and release.startswith("6.12.")
    assert json.loads(seen["inspect"])["emulated"] is False
    assert "KVM" in seen["hypervisor"]
    assert seen["leftovers"] == ""


def test_ceilings_on_cgroup_v2(seen: dict[str, str]) -> None:
    facts = json.loads(seen["inspect"])
    memory, swap, cpu, *members = seen["cgroup"].splitlines()
    assert (memory, swap, cpu) == (str(200 * MIB), "0", "90000 100000")
    assert str(facts["vmm_pid"]) in members and "cgroup_v2" in facts["guards"]


def test_audit_log_with_and_without_io_uring(seen: dict[str, str]) -> None:
    assert json.loads(seen["node"])["audit_writes"] == "io_uring"
    assert json.loads(seen["plain-node"])["audit_writes"] == "write"
    assert seen["plain-task"] == "recorded\n" and seen["verify"].startswith("ok")
    records = map(json.loads, seen["audit"].splitlines())
    assert [(record["host"]["backend"], record["host"]["emulated"]) for record in records
            if record["kind"] == "launch"] == [("native", False)] * 4 + [("qemu", False)]


def test_setup_chooses_native_only_if_it_works(seen: dict[str, str]) -> None:
    assert "restored them" in seen["setup"] and "sandbox-vmm, with KVM" in seen["setup"]
    assert "cannot use io_uring" in seen["refused"]
    assert "the boot failed: the guest ended: cannot use io_uring" in seen["plain-setup"]
    assert "qemu-system-x86_64, with KVM" in seen["plain-setup"]


def test_native_starts_from_a_template_rolls_back_and_forks(seen: dict[str, str]) -> None:
    launches = [record["host"] for record in map(json.loads, seen["audit"].splitlines())
                if record["kind"] == "launch"]
    assert "template" not in launches[0] and launches[1]["template"].startswith("sha256:")
    assert (seen["rollback"], seen["fork"]) == ("saved\n" * 2, "forked\n" * 2)


def test_inventory_of_a_fork_has_its_processes(seen: dict[str, str]) -> None:
    child = json.loads(seen["child"])
    running = {component["name"]: component["pid"]
               for component in json.loads(seen["tcb"])["components"] if "pid" in component}
    assert running == {"sandbox-vmm": child["vmm_pid"], "sandbox-shim": child["shim_pid"]}
    assert set(seen["processes"].split()) <= set(map(str, running.values()))
    assert str(child["vmm_pid"]) in seen["processes"].split()
