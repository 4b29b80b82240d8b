"""What goes wrong halfway, or behind the daemon's back, costs no checkpoint that was whole."""

import hashlib
import json
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

import pytest

from harness import Box, Node
from test_checkpoint_store import (PASSPHRASE, changed, files_after_rollback, flip, folder_of,
                                   limits, step, steps_of)


@pytest.fixture
def dev(shared_node: Node) -> Iterator[Box]:
    yield shared_node.create("dev", "--memory", "256M")
    shared_node.ok("rm", "-f", *shared_node.names())


def test_a_merge_that_fails_halfway_changes_nothing(dev: Box) -> None:
    """The memory is merged and the disk is not, as when the room runs out between the two."""
    first, second, third = (step(dev, number, 4096) for number in range(3))
    disk = steps_of(dev)[-2]["files"]["disk"]["digest"].removeprefix("sha256:")
    with changed(folder_of(dev) / disk, lambda _: None):
        dev.node.ok("checkpoint", "rm", "dev", second)
    assert files_after_rollback(dev, third) == 3
    dev.node.ok("checkpoint", "rm", "dev", first)
    assert [one["kind"] for one in steps_of(dev)].count("memory") == 1
    assert files_after_rollback(dev, third) == 3


def test_none_is_taken_on_top_of_what_is_gone(shared_node: Node, dev: Box) -> None:
    step(dev, 0, 4096)
    step(dev, 1, 4096)
    shutil.rmtree(folder_of(dev))
    shared_node.ctl("checkpoint", "dev").refused("went on from is missing", "stop it and start it")
    shared_node.ok("stop", "-t", "0s", "dev")
    shared_node.ok("start", "dev")
    assert files_after_rollback(dev, dev.checkpoint()) == 2


def test_none_is_taken_on_top_of_what_is_damaged(dev: Box) -> None:
    step(dev, 0, 4096)
    memory = steps_of(dev)[-1]["files"]["memory"]["digest"].removeprefix("sha256:")
    with changed(folder_of(dev) / memory, flip):
        dev.node.ctl("checkpoint", "dev").refused("memory of step-1 is damaged", "roll it back")
    assert files_after_rollback(dev, step(dev, 1, 4096)) == 2


def test_a_count_of_zero_refuses_a_fork_from_a_tag(dev: Box) -> None:
    tag = dev.checkpoint()
    with limits(dev.node, count=0):
        dev.node.ctl("fork", f"dev@{tag}", "twin").refused("allows no checkpoints")
    assert dev.node.names() == ["dev"]


def test_an_import_with_no_parts_is_refused(dev: Box, tmp_path: Path) -> None:
    node, file, secret = dev.node, tmp_path / "empty", b"correct horse\n"
    tag, path = dev.checkpoint(), folder_of(dev) / "index.json"
    index = json.loads(path.read_text())
    index["body"]["steps"][-1]["files"] = {}
    text = json.dumps(index["body"], separators=(",", ":"))
    index["digest"] = f"sha256:{hashlib.sha256(text.encode()).hexdigest()}"
    path.write_text(json.dumps(index))
    node.ok("checkpoint", "export", *PASSPHRASE, "dev", tag, file, input=secret)

    daemon = node.daemon_pid()
    node.ctl("checkpoint", "import", *PASSPHRASE, file, "new", input=secret).refused("is missing")
    assert node.daemon_pid() == daemon and len(os.listdir(node.home / "sandboxes")) == 1
