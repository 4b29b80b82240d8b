"""A long life leaves the daemon no larger, and its record whole."""

import pytest

from harness import Node
from soaking import COUNT, grew, soak


@pytest.mark.slow
@pytest.mark.plain
@pytest.mark.timeout(4 * 3600)
def test_soak(node: Node) -> None:
    """The node's own end looks for leftovers."""
    pid = node.daemon_pid()
    early, late = soak(node)

    assert not any(grew(what, early[what], late[what]) for what in early), (early, late)
    kinds = [record["kind"] for record in node.records()]
    assert {kinds.count(kind) for kind in ("launch", "exec", "checkpoint", "exit", "remove")} == {
        COUNT}
    node.ok("audit", "verify")
    assert node.daemon_pid() == pid and (node.home / "daemon.log").read_text() == ""
