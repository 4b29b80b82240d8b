"""A rollback patches the scratch disk in place. The result is what building it anew gives."""

import os
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import pytest

from harness import MIB, Box, Node, Process, finish, process_status, wait_for

KILL = "fallocate,copy_file_range:signal=KILL:when=2"
# Past the guest's own cache, which a checkpoint's memory would bring back.
SUMS = "cd /data; echo *; for f in *; do dd if=$f iflag=direct bs=1M 2>/dev/null; done | md5sum"


class Disk:
    def __init__(self, box: Box) -> None:
        self.box = box
        self.path = box.node.home / "sandboxes" / box.inspect()["id"] / "scratch.img"
        self.patch = Path(f"{self.path}.patch")
        self.sums: dict[str, str] = {}

    def change(self, script: str) -> None:
        self.box.sh(f"cd /data && {script} && sync").ok()

    def save(self, tag: str, script: str) -> None:
        self.change(script)
        self.box.checkpoint(tag)
        self.sums[tag] = self.box.sh(SUMS).ok()

    def roll_back(self, tag: str) -> bool:
        """Whether it was done in place."""
        with open(self.path, "rb") as before:
            self.box.roll_back(tag)
            assert self.box.sh(SUMS).ok() == self.sums[tag] and not self.patch.exists()
            return os.path.samestat(os.fstat(before.fileno()), self.path.stat())


def overwrite(name: str, place: int) -> str:
    return f"dd if=/dev/urandom of={name} bs=4k count=3 seek={place} conv=notrunc"


@pytest.fixture(scope="module")
def disk(busybox_root: Path) -> Iterator[Disk]:
    """Two branches from one checkpoint."""
    with closing(Node()) as node:
        node.ok("image", "import", busybox_root, "busybox")
        made = Disk(node.create("dev", "--memory", "256M"))
        made.box.sh(f"mkdir /data; : >/bulk; until [ $(stat -c %s /bulk) -gt {9 * MIB} ]; do "
                    "cat /bin/busybox >>/bulk; done").ok()
        made.save("base", f"head -c 500000 /bulk >a && {overwrite('b', 0)}")
        made.save("left", f"{overwrite('a', 10)} && rm b && {overwrite('c', 0)}")
        made.roll_back("base")
        made.save("right", f"{overwrite('a', 50)} && {overwrite('d', 0)}")
        yield made


def test_any_checkpoint_is_reached_in_place_from_any_other(disk: Disk) -> None:
    assert len(set(disk.sums.values())) == 3
    for place, tag in enumerate(("left", "right", "right", "base", "left")):
        disk.change(overwrite("a", 20 + 20 * place))
        assert disk.roll_back(tag)


def test_what_came_later_gives_its_room_back(disk: Disk) -> None:
    disk.roll_back("base")
    before = disk.path.stat().st_blocks * 512
    disk.change("cp /bulk junk")
    assert disk.path.stat().st_blocks * 512 > before + 8 * MIB
    assert disk.roll_back("base") and disk.path.stat().st_blocks * 512 < before + MIB


def test_a_disk_that_cannot_be_patched_is_built_anew(disk: Disk) -> None:
    os.truncate(disk.path, disk.path.stat().st_size + 4096)
    assert not disk.roll_back("right")
    disk.box.node.ok("stop", disk.box.name)
    disk.box.node.ok("start", disk.box.name)
    assert not disk.roll_back("left")


def inject(disk: Disk, fault: str) -> Process:
    disk.roll_back("right")
    shim = disk.box.inspect()["shim_pid"]
    tracer = disk.box.node.spawn("strace", "-o/dev/null", "-e", f"inject={fault}", f"-p{shim}")
    wait_for(lambda: process_status(shim)["TracerPid"] != "0", "strace")
    return tracer


@pytest.mark.root
@pytest.mark.plain
@pytest.mark.parametrize("fault", [KILL, "fdatasync:error=ENOSPC:when=2"])
def test_a_patch_that_is_cut_short_is_finished_by_the_next_start(disk: Disk, fault: str) -> None:
    box, tracer = disk.box, inject(disk, fault)
    status, _ = box.node.api("POST", f"/v1/sandboxes/{box.name}/rollback",
                             {"tag": "left", "if_running": True})
    box.wait()
    finish(tracer)
    assert status >= 400 and disk.patch.exists()
    box.node.ok("start", box.name)
    assert box.sh(SUMS).ok() == disk.sums["left"] and not disk.patch.exists()


@pytest.mark.root
@pytest.mark.plain
def test_a_rollback_that_loses_its_shim_starts_again_on_a_new_disk(disk: Disk) -> None:
    tracer = inject(disk, KILL)
    assert not disk.roll_back("left")
    assert finish(tracer).status == 0
