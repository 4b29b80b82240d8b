"""Many sandboxes through the API: idempotent create, labels, bulk removal, runs and events."""

import json
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from archives import Json
from harness import Node, descriptors, read_line, wait_for
from rest import Api, Reply

PLAN: Json = {"image": "busybox", "keep": True}


@pytest.fixture(scope="module")
def api(shared_node: Node) -> Api:
    return Api(shared_node)


def names(api: Api, query: str) -> list[str]:
    return [box["name"] for box in api("GET", f"/v1/sandboxes?{query}").ok()["sandboxes"]]


def test_create_is_idempotent(api: Api, shared_node: Node) -> None:
    path, plan = "/v1/sandboxes/once", {**PLAN, "policy": {"memory": "256M"}}
    with ThreadPoolExecutor(6) as pool:
        replies = list(pool.map(lambda _: api("PUT", path, plan), range(6)))
    assert sorted(reply.status for reply in replies) == [200] * 5 + [201]
    [(id, status)] = {(reply.json["id"], reply.json["status"]) for reply in replies}
    assert status == "running" and len(shared_node.records("launch", "once")) == 1

    # The same plan in other words, to another daemon, after a change that is not the plan's.
    api("POST", f"{path}/update", {"cpus": 0.5}).ok()
    shared_node.ok("shutdown")
    assert shared_node.ok("create", "--reuse", "--name", "once", "--memory", "0.25G",
                          "busybox") == "once\n"
    assert api("PUT", path, {**plan, "name": "once", "sealed": False}).ok()["id"] == id

    api("PUT", path, {**plan, "sealed": True}).refused("exists", "another plan")
    api("PUT", path, {**plan, "name": "twice"}).refused("invalid", "name")
    api("PUT", "/v1/sandboxes/-x", plan).refused("invalid", "name")
    shared_node.ctl("create", "--reuse", "busybox").refused("--name")
    shared_node.ok("rm", "-f", "once")


def test_order_of_labels_and_variables_makes_no_other_plan(api: Api) -> None:
    def put(labels: list[str], env: list[str]) -> Reply:
        return api("PUT", "/v1/sandboxes/any", {**PLAN, "labels": labels, "process": {"env": env}})

    put(["a=1", "b=", "a=2"], []).refused("invalid", '"a"', "twice")
    put(["a=1", "b=2"], ["X=1", "Y=2", "X=3"]).ok(201)
    put(["b=2", "a=1"], ["Y=2", "X=1", "X=3"]).ok(200)
    put(["a=1", "b=2"], ["X=3", "Y=2", "X=1"]).refused("exists")
    put(["a=2", "b=1"], ["X=1", "Y=2", "X=3"]).refused("exists")
    api.node.ok("fork", "--label", "b", "any", "other")
    assert sorted(api("DELETE", "/v1/sandboxes?label=b&force=1").ok()["removed"]) == [
        "any", "other"]


def test_labels_choose_what_is_listed_and_removed(api: Api, shared_node: Node) -> None:
    for name, labels in {"a": ["job=1", "role=x y&z"], "b": ["job=1"], "c": ["job=12"],
                         "d": ["jobs=1"]}.items():
        api("PUT", f"/v1/sandboxes/{name}", {**PLAN, "labels": labels}).ok(201)
    api("POST", "/v1/sandboxes/b/stop").ok()
    assert names(api, "label=job") == ["a", "b", "c"]
    assert names(api, "label=job%3D1") == ["a", "b"]
    assert names(api, "label=role&label=job=1") == ["a"]
    assert names(api, "label=job&status=stopped") == ["b"]
    assert shared_node.ok("ls", "-q", "-l", "role=x y&z") == "a\n"

    for query in ("", "force=1", "all=0", "label=", "label==1", "status=gone", "lable=job"):
        api("DELETE", f"/v1/sandboxes?{query}").refused("invalid")
    # Ignoring this body would remove them all.
    api("DELETE", "/v1/sandboxes?all=1", {"labels": ["job=12"]}).refused("invalid", "no body")
    removal = api("DELETE", "/v1/sandboxes?label=job=1").ok()
    assert removal["removed"] == ["b"]
    assert [(entry["name"], entry["error"]["code"]) for entry in removal["failed"]] == [
        ("a", "conflict")]
    assert shared_node.records("remove", "b")[0]["host"]["by"]["pid"] == os.getpid()

    shared_node.ctl("rm", "-l", "role").refused("a is running")
    shared_node.ctl("rm", "-f", "-l", "job", "d").refused("not both")
    shared_node.ctl("rm", "-f").refused("NAME")
    assert sorted(shared_node.ok("rm", "-f", "-l", "job").split()) == ["a", "c"]
    assert shared_node.ok("rm", "-f", "--all") == "d\n"
    assert api("DELETE", "/v1/sandboxes?all").ok() == {"removed": [], "failed": []}


def test_run_over_plain_http(api: Api, shared_node: Node) -> None:
    status, result = shared_node.api("POST", "/v1/runs", {
        "image": "busybox", "process": {"args": ["sort"], "input": "b\na\n"}})
    assert (status, result["stdout"], result["exit"]["code"]) == (200, "a\nb\n", 0)
    assert shared_node.records("launch", result["name"])[0]["host"]["by"]["program"] == "curl"
    assert names(api, "") == []

    api("POST", "/v1/runs", {"image": "nothing"}).refused("not_found", "nothing")
    api("POST", "/v1/runs", {"image": "busybox", "process": {"args": ["x"]}}).refused(
        "command_not_found")
    assert "policy" in api("POST", "/v1/runs", {"image": "busybox", "process": {"timeout": "1s"}}
                           ).refused("invalid", "timeout")["hint"]
    sleeper = {"image": "busybox", "process": {"args": ["sleep", "701"]}}
    assert api("POST", "/v1/runs", {**sleeper, "policy": {"timeout": "1s"}}
               ).ok()["exit"]["cause"] == "timeout"
    with api.lines("POST", "/v1/runs?stream=1", sleeper) as lines:
        assert [next(lines)["name"]] == names(api, "")
    wait_for(lambda: not names(api, ""), "the run to end with its client")


def test_events(api: Api, shared_node: Node, tmp_path: Path) -> None:
    follower = shared_node.start("events", "--json", "--since", "1h", "seen")
    with api.lines("GET", "/v1/events") as events:
        api("PUT", "/v1/sandboxes/seen", PLAN).ok(201)
        shared_node.ok("grant", "seen", "--mount", f"{tmp_path}:/m")
        api("POST", "/v1/sandboxes/seen/exec", {"args": ["true"]}).ok()
        api("DELETE", "/v1/sandboxes/seen?force=1").ok()
        seen = [next(events) for _ in range(4)]
    assert [event["kind"] for event in seen] == ["launch", "exec", "exit", "remove"]
    assert [json.loads(read_line(follower)) for _ in seen] == seen
    follower.kill()

    with api.lines("GET", f"/v1/events?sandbox=seen&kind=all&after={seen[0]['seq']}") as events:
        assert next(events)["kind"] == "grant"
    api("GET", "/v1/events?since=never").refused("invalid")


def test_followers_that_leave_are_let_go(api: Api, shared_node: Node) -> None:
    def held() -> int:
        return sum(path.startswith(("socket:", "/memfd:")) for path in descriptors(pid))

    shared_node.ok("shutdown")
    pid = shared_node.daemon_pid()
    before = held()
    for _ in range(50):
        with api.lines("GET", "/v1/events"):
            pass
    wait_for(lambda: held() <= before, "the daemon to let go", 20)
