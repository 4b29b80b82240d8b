"""The node's ledger: admitting, queuing and refusing."""

import json
import os
import signal
from collections.abc import Iterator

import pytest

from archives import Json
from harness import MIB, Box, Node, alive, finish, wait_for

SMALL = ("--memory", "128M", "--disk", "64M")


def set_capacity(node: Node, **capacity: object) -> None:
    (node.home / "node-policy.json").write_text(json.dumps({"capacity": capacity}))


def ledger(node: Node) -> Json:
    node.names()
    totals: Json = node.api("GET", "/v1/stats")[1]["ledger"]
    return totals


@pytest.fixture(scope="module")
def holder(shared_node: Node) -> Box:
    return shared_node.create("holder", *SMALL)


@pytest.fixture
def full(holder: Box) -> Iterator[Node]:
    """A node with 72M of memory left."""
    set_capacity(holder.node, memory="200M", wait="0s")
    yield holder.node
    set_capacity(holder.node)


@pytest.mark.parametrize("resource, amount", [
    ("memory", "200M"), ("cpus", 1.5), ("disk", "100M"), ("descriptors", 15000)])
def test_a_full_node_refuses_with_a_retryable_error(full: Node, resource: str,
                                                    amount: object) -> None:
    set_capacity(full, **{resource: amount})
    before = ledger(full)
    status, body = full.api("POST", "/v1/sandboxes?wait=0s", {
        "image": "busybox", "keep": True, "policy": {"memory": "128M", "disk": "64M"}})
    assert (status, body["error"]["code"], body["error"]["retry"]) == (503, "unavailable", True)
    assert f"short of {resource}" in body["error"]["message"]
    # A template that is being made meanwhile has memory on loan.
    assert {**ledger(full), "lent": 0} == {**before, "lent": 0, "refused": before["refused"] + 1}
    assert full.names() == ["holder"]


def test_what_could_never_fit_is_refused_for_good(full: Node) -> None:
    status, body = full.api("POST", "/v1/sandboxes?wait=1h", {"image": "busybox", "keep": True})
    assert (status, body["error"]["retry"]) == (403, False)
    full.run("true", "--wait", "5").refused("wait", "not a duration")


def test_a_wait_ends_with_its_time_or_its_client(full: Node) -> None:
    late = full.run("true", *SMALL, "--wait", "300ms")
    assert late.status == 125 and "waiting for up to 300ms" in late.err and "--wait" in late.err
    gone = full.start("run", *SMALL, "--wait", "1h", "busybox", "true")
    wait_for(lambda: int(ledger(full)["waiting"]), "the launch to queue")
    gone.kill()
    wait_for(lambda: not ledger(full)["waiting"], "the launch to leave")


def test_a_failed_launch_gives_its_room_back(holder: Box) -> None:
    before = ledger(holder.node)["reserved"]
    holder.node.run("true", image="missing").refused("missing")
    assert ledger(holder.node)["reserved"] == before


@pytest.mark.root
def test_updates_are_admitted_and_survive_a_restart(full: Node, holder: Box) -> None:
    full.ctl("update", holder.name, "--memory", "201M").refused("capacity")
    full.ok("update", holder.name, "--memory", "160M")
    before, daemon = ledger(full)["reserved"], full.daemon_pid()
    assert before["memory"] == 160 * MIB
    os.kill(daemon, signal.SIGKILL)
    wait_for(lambda: not alive(daemon), "the daemon to die")
    assert ledger(full)["reserved"] == before
    full.run("true", *SMALL).refused("short of memory", "40 MiB of 200 MiB")
    full.ok("update", holder.name, "--memory", "128M")
    assert ledger(full)["reserved"]["memory"] == 128 * MIB


def test_launches_take_their_turns_in_order(full: Node, holder: Box) -> None:
    set_capacity(full, memory="260M", wait="2m")
    tasks = []
    for name, memory in (("large", "200M"), ("small", "128M")):
        tasks.append(full.start("run", "--name", name, "--memory", memory, "busybox", "true"))
        wait_for(lambda: int(ledger(full)["waiting"]) == len(tasks), f"{name} to queue")
    full.ok("stop", "-t", "0s", holder.name)
    assert [finish(task).status for task in tasks] == [0, 0]
    assert [(record["kind"], record["name"]) for record in full.records()
            if record["kind"] in ("launch", "exit")][-4:] == [
        ("launch", "large"), ("exit", "large"), ("launch", "small"), ("exit", "small")]
    assert ledger(full)["reserved"] == {
        "memory": 0, "cpus": 0, "disk": holder.wait()["disk_used"], "descriptors": 0}
