"""Sandboxes by the hundred, eight at a time. $SANDBOXD_SOAK is how many (default: 1000)."""

import os
import re
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import sandboxd
from harness import Node, descriptors, wait_for

AT_ONCE = 8
WARM_UP = 100
# The allocator's own noise. A leak of 150 bytes for each of 1,000 sandboxes is beyond it.
SLACK_KIB = 128


def live_once(client: sandboxd.Client, number: int) -> None:
    box = client.create("busybox", name=f"soak-{number}", policy={"memory": "192M"}, wait=300)
    assert box.exec(f"echo {number} | tee /tmp/mark", timeout=300).check().stdout == f"{number}\n"
    assert box.checkpoint("one") == "one"
    box.remove(force=True)


def measure(node: Node, client: sandboxd.Client, pid: int) -> dict[str, int]:
    def threads() -> int:
        names = [path.read_text() for path in Path(f"/proc/{pid}/task").glob("*/comm")]
        return sum(not name.startswith("iou-") for name in names)

    assert client.find() == []
    time.sleep(2)
    wait_for(lambda: threads() == 1, "the daemon's workers to end")
    rollup = Path(f"/proc/{pid}/smaps_rollup").read_text()
    return {"anonymous KiB": int(re.findall(r"^Anonymous: +(\d+)", rollup, re.M)[0]),
            "descriptors": len(descriptors(pid)), "processes": len(node.processes()),
            "files": sum(path.parent.name != "audit" for path in node.home.rglob("*"))}


@pytest.mark.slow
@pytest.mark.plain
@pytest.mark.timeout(4 * 3600)
def test_soak(node: Node) -> None:
    """The node's own end looks for leftovers."""
    count = int(os.environ.get("SANDBOXD_SOAK", 1000))
    assert count > WARM_UP
    client, pid, start = sandboxd.Client(node.socket), node.daemon_pid(), time.monotonic()
    sizes = []
    with ThreadPoolExecutor(AT_ONCE) as pool:
        for numbers in (range(WARM_UP), range(WARM_UP, count)):
            list(pool.map(lambda number: live_once(client, number), numbers))
            sizes.append(measure(node, client, pid))
    early, late = sizes
    print(f"{count} in {time.monotonic() - start:.0f} s; after {WARM_UP}: {early}; at last: {late}")

    assert late.pop("anonymous KiB") <= early.pop("anonymous KiB") + SLACK_KIB
    assert all(late[what] <= early[what] for what in early)
    kinds = [record["kind"] for record in node.records()]
    assert {kinds.count(kind) for kind in ("launch", "exec", "checkpoint", "exit", "remove")} == {
        count}
    node.ok("audit", "verify")
    assert node.daemon_pid() == pid and (node.home / "daemon.log").read_text() == ""
