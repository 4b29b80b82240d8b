"""The product on each backend with KVM. Without KVM here, the lab runs the tests."""

import json
import os
import shlex
import shutil
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

from archives import BUILD
from bundles import OURS, Container
from harness import Node
from lab import suite
from machines import LIBRARY, has_kvm, run_shell
from roots import REPOSITORY

# Between them, these use every device: tasks, exec, terminals, disks, mounts, flows and engines.
WIDE = ["test_native", "test_tcb", "test_network", "test_workspaces", "test_ceilings",
        "test_checkpoints", "test_rollback_disk", "test_templates", "test_spares", "test_portable",
        "test_jail", "test_volumes", "test_copy", "test_lifecycle", "test_run", "test_runtime",
        "test_mounts"]
# What lies above the backend, for the one that most hosts choose.
FURTHER = ["test_failures", "test_kills", "test_checkpoint_faults", "test_checkpoint_store",
           "test_upgrade", "test_runtime_live", "test_runtime_bounds", "test_ledger", "test_attach",
           "test_api_exec", "test_cli", "test_audit", "test_build", "test_keep", "test_full_disk"]
# One would emulate within the emulator, and the other only repeats another test, twenty times.
NOT_IN_THE_LAB = "not trial_passes and not whole_every_time"


def test_trial_passes_on_a_backend_that_works() -> None:
    request = {"backend": "qemu", "emulated": True,
               "program": os.path.realpath(shutil.which("qemu-system-x86_64") or "qemu")}
    answer = subprocess.run([LIBRARY / "sandbox-host", "trial"], input=json.dumps(request),
                            stdout=subprocess.PIPE, text=True)
    assert (json.loads(answer.stdout), answer.returncode) == ({"result": {}}, 0)


@pytest.mark.skipif(has_kvm(), reason="this host has KVM")
def test_native_is_refused_without_kvm(shared_node: Node) -> None:
    before = (shared_node.home / "settings.json").read_text()
    shared_node.ctl("setup", "--backend", "native").refused("native", "vmx or svm")
    assert (shared_node.home / "settings.json").read_text() == before


@pytest.mark.root
@pytest.mark.skipif(not has_kvm(), reason="needs KVM; the slow tests run it in the lab")
def test_guest_that_misbehaves_is_stopped_and_recorded(node: Node, busybox_root: Path,
                                                       tmp_path: Path) -> None:
    node.ok("setup", "--backend", "native")
    with closing(Container(node, OURS, tmp_path, busybox_root)) as container:
        powers = ["CAP_MKNOD", "CAP_SYS_RAWIO"]
        container.shell("mknod /dev/mem c 1 1; devmem 0xfeb00070 32 1; sleep 100", capabilities={
            "bounding": powers, "effective": powers, "permitted": powers})
        container.run().refused("the guest was stopped for clearing a bit of a device's status")
    [record] = node.records("exit")
    assert "clearing a bit" in record["host"]["error"]["message"]


@pytest.mark.slow
@pytest.mark.plain
@pytest.mark.root  # for debootstrap
@pytest.mark.timeout(0)
@pytest.mark.skipif(has_kvm(), reason="this host has KVM, so tests/hardware runs them")
@pytest.mark.parametrize("backend", ["native", "qemu"])
def test_the_same_tests_pass_with_kvm(backend: str) -> None:
    modules = WIDE + FURTHER if backend == "native" else WIDE
    suite.run(backend, ["-k", NOT_IN_THE_LAB, *(f"tests/e2e/{module}.py" for module in modules)])


@pytest.mark.slow
@pytest.mark.plain
@pytest.mark.timeout(3600)
def test_the_command_for_hardware_tests_both_backends_and_measures_them() -> None:
    output = run_shell(f"""
        section hardware
        SANDBOXD_BUILD={shlex.quote(str(BUILD.resolve()))} SANDBOXD_ROUNDS=1 \
            {shlex.quote(str(REPOSITORY))}/tests/hardware -p no:cacheprovider --color=no \
            'tests/e2e/test_run.py::test_run[every-byte]'
    """, needs_kvm=True, seconds=3500)["hardware"]
    assert output.count("1 passed") == 2 and "The tests passed on both backends" in output, output
    assert "cold boot" in output and "own memory" in output, output
