"""The fast paths for bulk data change nothing that a task or its caller can see."""

import random
from collections.abc import Iterator
from pathlib import Path

import pytest

from harness import MIB, PATIENCE, Box, Node, finish


@pytest.fixture(scope="module")
def share(tmp_path_factory: pytest.TempPathFactory) -> Path:
    return tmp_path_factory.mktemp("bulk")


@pytest.fixture(scope="module")
def bulk(shared_node: Node, share: Path) -> Iterator[Box]:
    yield shared_node.create("bulk", "--mount", f"{share}:/m:rw")
    shared_node.ok("rm", "-f", "bulk")


def test_pieces_of_any_size_arrive_in_order(bulk: Box) -> None:
    data = random.Random(1).randbytes(12 * MIB + 1)
    assert bulk.sh("dd bs=70001 2>/dev/null", "-i", input=data).stdout == data


def test_small_pieces_fit_in_a_pipe_that_is_read_afterwards(bulk: Box) -> None:
    task = bulk.start("for n in $(seq 40); do echo $n; usleep 5000; done")
    assert task.wait(PATIENCE) == 0
    assert finish(task).ok().split() == [str(n) for n in range(1, 41)]


def test_a_process_that_starts_amid_bulk_output_is_scheduled_normally(bulk: Box) -> None:
    flood = bulk.start("exec dd if=/dev/zero bs=1M")
    assert flood.stdout and flood.stdout.read(1)
    with bulk.node.spawn("sh", "-c", "exec cat >/dev/null", stdin=flood.stdout):
        try:
            fields = bulk.sh("cat /proc/self/stat").ok().split()
        finally:
            flood.kill()
    nice, policy = fields[18], fields[40]
    assert (nice, policy) == ("0", "0")


def test_a_write_only_descriptor_updates_what_a_reader_has_cached(bulk: Box, share: Path) -> None:
    (share / "file").write_text("a" * 8192)
    seen = bulk.sh("cat /m/file >/dev/null; exec 3</m/file; printf bb | "
                   "dd of=/m/file bs=1 seek=4095 conv=notrunc 2>/dev/null; echo c >>/m/file; "
                   "cat <&3").ok()
    assert seen == (share / "file").read_text() == "a" * 4095 + "bb" + "a" * 4095 + "c\n"
