"""Sandboxes by the hundred, eight at a time. $SANDBOXD_SOAK is how many (default: 1000)."""

import os
import re
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import sandboxd
from harness import Node, descriptors, own_threads, wait_for

COUNT = int(os.environ.get("SANDBOXD_SOAK", 1000))
AT_ONCE = 8
WARM_UP = 100
# For glibc's cache of freed blocks. A leak of 150 bytes for each of 1,000 sandboxes is beyond it.
SLACK = {"anonymous KiB": 128}


def live_once(client: sandboxd.Client, number: int) -> None:
    box = client.create("busybox", name=f"soak-{number}", policy={"memory": "192M"}, wait=300)
    assert box.exec(f"echo {number} | tee /tmp/mark", timeout=300).check().stdout == f"{number}\n"
    assert box.checkpoint("one") == "one"
    box.remove(force=True)


def measure(node: Node, client: sandboxd.Client, pid: int) -> dict[str, int]:
    assert client.find() == []
    time.sleep(2)
    wait_for(lambda: own_threads(pid) == 1, "the daemon's workers to end")
    rollup = Path(f"/proc/{pid}/smaps_rollup").read_text()
    return {"anonymous KiB": int(re.findall(r"^Anonymous: +(\d+)", rollup, re.M)[0]),
            "descriptors": len(descriptors(pid)), "processes": len(node.processes()),
            "files": sum(path.parent.name != "audit" for path in node.home.rglob("*"))}


def soak(node: Node) -> tuple[dict[str, int], dict[str, int]]:
    """The daemon's sizes after the warm-up, and at the end."""
    assert COUNT > WARM_UP
    client, pid = sandboxd.Client(node.socket), node.daemon_pid()
    with ThreadPoolExecutor(AT_ONCE) as pool:
        def sizes_after(numbers: range) -> dict[str, int]:
            list(pool.map(lambda number: live_once(client, number), numbers))
            return measure(node, client, pid)

        return sizes_after(range(WARM_UP)), sizes_after(range(WARM_UP, COUNT))


def grew(what: str, early: int, late: int) -> bool:
    return late > early + SLACK.get(what, 0)
