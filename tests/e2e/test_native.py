"""The product on each backend with KVM. Without KVM here, the lab runs the tests."""

import json
import os
import shutil
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

from bundles import OURS, Container
from harness import Node
from lab import suite
from machines import LIBRARY, has_kvm

# Between them, these use every device: tasks, exec, terminals, disks, mounts, flows and engines.
WIDE = ["test_run", "test_lifecycle", "test_volumes", "test_copy", "test_jail", "test_mounts",
        "test_runtime", "test_native"]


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
@pytest.mark.timeout(0)
@pytest.mark.skipif(has_kvm(), reason="this host has KVM, so tests/hardware runs them")
@pytest.mark.parametrize("backend", ["native", "qemu"])
def test_the_same_tests_pass_with_kvm(backend: str) -> None:
    suite.run(backend, [f"tests/e2e/{module}.py" for module in WIDE])
