"""Keeps docs/schema/openapi.yaml and the daemon in step: the routes, the errors and the replies."""

import base64
import json
import re
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import quote

import jsonschema
import pytest

from archives import Json, Layout, file, tarball
from harness import Node
from registries import AUTH, docker_registry, make_certificate
from rest import SCHEMAS, Api, load, operations, validate
from roots import REPOSITORY

BOX = "/v1/sandboxes/tour"
BODIES = {"": "none", "application/json": "json", "application/octet-stream": "bytes"}
ECHO = {"args": ["sh", "-c", "echo out; echo err >&2"]}


@pytest.fixture(scope="module")
def api(shared_node: Node) -> Api:
    return Api(shared_node)


def test_routes_are_the_described_ones(api: Api) -> None:
    served = {(route["method"], route["path"].replace("**", "*")):
              (route["session"], route["body"], sorted(route["query"]))
              for route in api("GET", "/v1").ok()["routes"]}
    described = {(method, re.sub("{.*?}", "*", path)): (
        operation.get("x-session", "never"),
        BODIES[next(iter(operation.get("requestBody", {}).get("content", {})), "")],
        sorted(given["name"] for given in operation["parameters"] if given["in"] == "query"))
        for (method, path), operation in operations().items()}
    assert served == described, f"describe each route in {SCHEMAS}/openapi.yaml"


def test_description_is_sound() -> None:
    names = [operation["operationId"] for operation in operations().values()]
    assert len(set(names)) == len(names)
    for (_, path), operation in operations().items():
        assert re.findall("{(.*?)}", path) == [
            given["name"] for given in operation["parameters"] if given["in"] == "path"]
        for part in [operation.get("requestBody", {}), *operation["responses"].values()]:
            for content in part.get("content", {}).values():
                jsonschema.Draft202012Validator.check_schema(content.get("schema", {}))


def test_error_codes_are_the_described_ones() -> None:
    rows = re.findall(r'{ "(\w+)", E\w+, (\d+)(, true)? }',
                      (REPOSITORY / "common/json_error.c").read_text())
    assert {code for code, _, _ in rows} == set(
        load("api/types.yaml")["Error"]["properties"]["code"]["enum"])
    manual = re.findall(r"^\| `(\w+)` \| (\d+) \| (yes|no) \|",
                        (REPOSITORY / "docs/api.md").read_text(), re.M)
    assert set(manual) == {(code, status, "yes" if retry else "no") for code, status, retry in rows}


def test_a_reply_that_differs_is_noticed(api: Api) -> None:
    node = api("GET", "/v1/node").ok()
    schema = operations()["GET", "/v1/node"]["responses"]["200"]["content"]["application/json"]
    for spoilt in ({**node, "new": 1}, {**node, "pid": "1"}, {"version": node["version"]}):
        with pytest.raises(AssertionError, match="differs"):
            validate(spoilt, schema["schema"])


@pytest.fixture
def remote(tmp_path: Path) -> Iterator[Json]:
    """What a pull needs."""
    with docker_registry(tmp_path, make_certificate(tmp_path)) as registry:
        layout = Layout(tmp_path / "layout")
        layout.tag("1", layout.image([tarball([file("one", b"1")])]))
        registry.push(layout, layout.tagged[0], "app", "1")
        yield {"name": f"{registry.host}/app:1", "credentials": {"auth": AUTH},
               "ca_files": [str(registry.certificate)]}


def test_launch_pulls_when_asked(api: Api, remote: Json) -> None:
    plan = {"image": remote.pop("name"), "keep": True}
    api("POST", "/v1/sandboxes", plan).refused("not_found")
    api("POST", "/v1/sandboxes?pull=often", plan).refused("invalid", "pull")
    api("POST", "/v1/sandboxes?pull=missing",
        {**plan, "registry": {"ca_files": remote["ca_files"]}}).refused("denied", "pull")
    for status in (201, 200):
        api("PUT", "/v1/sandboxes/far?pull=missing", {**plan, "registry": remote}).ok(status)
    assert api("GET", "/v1/sandboxes/far/file?path=/one").ok() == b"1"
    # With the image here, only "always" asks the registry, which wants its password.
    api("DELETE", "/v1/sandboxes/far?force=1").ok()
    api("PUT", "/v1/sandboxes/far?pull=always",
        {**plan, "registry": {"ca_files": remote["ca_files"]}}).refused("denied", "pull")
    api("PUT", "/v1/sandboxes/far?pull=missing", plan).ok(201)
    api("DELETE", "/v1/sandboxes/far?force=1").ok()
    api("DELETE", f"/v1/images/{quote(plan['image'], safe='')}").ok()


def encode(document: Json) -> str:
    return base64.b64encode(json.dumps(document).encode()).decode()


def test_failed_build_leaves_its_output_in_the_log(api: Api, tmp_path: Path) -> None:
    log = tmp_path / "log"
    spec = {"base": api("GET", "/v1/images/busybox").ok()["digest"],
            "commands": ["echo one", "seq 100000 >&2; exit 3"]}
    build = {"name": "failed", "base64": encode(spec), "context": str(tmp_path), "log": str(log)}
    api("POST", "/v1/images/build", build).refused("invalid", "command 2", "status 3")
    api("POST", "/v1/images/build", build).refused("exists", str(log))
    api("POST", "/v1/images/build", {**build, "log": "log"}).refused("invalid", "absolute")
    api("POST", "/v1/images/build", {**build, "base64": "{}"}).refused("invalid", "base64")
    assert log.read_text().split() == ["one", *map(str, range(1, 100001))]


def tour_images(api: Api, folder: Path, remote: Json) -> None:
    api("POST", "/v1/images/pull", remote).ok()
    api("POST", "/v1/images/export", {"name": remote["name"], "destination": str(folder)}).ok()
    api("POST", "/v1/images", {"source": str(folder), "name": "copy"}).ok()
    # Far more output than a pipe holds, with no session to take it.
    spec = {"base": api("GET", "/v1/images/busybox").ok()["digest"],
            "commands": ["head -c 3m /dev/zero; head -c 3m /dev/zero >&2; echo >/built"]}
    api("POST", "/v1/images/build",
        {"name": "built", "base64": encode(spec), "context": str(folder)}).ok()
    assert len(api("GET", "/v1/images").ok()["images"]) == 4
    api("POST", "/v1/images/verify", {"names": ["built"]}).ok()
    api("DELETE", "/v1/images/copy").ok()
    api("POST", "/v1/images/prune", {"all": False}).ok()


def tour_commands(api: Api) -> None:
    api("POST", "/v1/runs", {"image": "busybox", "process": ECHO}).ok()
    api("POST", f"{BOX}/exec", ECHO).ok()
    api("POST", f"{BOX}/exec?stream=1", ECHO).ok()
    background = f"{BOX}/execs/" + api("POST", f"{BOX}/execs", ECHO).ok(201)["id"]
    api("POST", f"{background}/kill", {"signal": "TERM"}).ok()
    for path in (f"{background}?wait=1m", f"{background}/logs", f"{BOX}/execs", f"{BOX}/logs",
                 f"{BOX}/logs?raw=both", f"{BOX}/file?path=old"):
        api("GET", path).ok()
    api("PUT", f"{BOX}/file?path=new", b"new\n").ok()


def tour_session(api: Api) -> None:
    path = "/v1/sandboxes/talker"
    api("PUT", path, {"image": "busybox", "keep": True, "labels": ["tour=3"],
                      "process": {"args": ["sleep", "701"]}}).ok(201)
    with api.session(f"{path}/attach") as first:
        assert next(first)["op"] == "attached"
        with api.session(f"{path}/attach") as second:
            assert next(second)["name"] == "talker" and next(first)["op"] == "detached"
            api("POST", f"{path}/stop", {"timeout": "0s"}).ok()
            assert next(second)["op"] == "exit"
    with api.session(f"{path}/attach") as late:
        assert next(late)["error"]["code"] == "not_running"


def tour_workspace(api: Api, project: Path) -> None:
    assert api("GET", f"{BOX}/changes").ok()["changes"] == 1
    assert b"+new" in api("POST", f"{BOX}/diff", {"format": "patch"}).ok()
    (project / "new").write_text("in the way\n")
    assert api("POST", f"{BOX}/apply").status == 409
    (project / "new").unlink()
    api("POST", f"{BOX}/apply", {"all": False}).ok()
    api("POST", f"{BOX}/undo").ok()


def tour_grants(api: Api, project: Path) -> None:
    grant = {"grant": {"kind": "mount", "source": str(project), "target": "/shared"}}
    api("POST", f"{BOX}/grants", grant).ok()
    assert len(api("GET", f"{BOX}/grants").ok()["grants"]) == 1
    api("POST", f"{BOX}/revocations", grant).ok()
    api("POST", "/v1/policy/explain", {"mounts": ["/etc:/etc"]}).ok()
    api("POST", "/v1/policy/check", {"base64": encode({})}).ok()
    api("GET", "/v1/policy/suggestions/tour").ok()


def tour_checkpoints(api: Api, file: Path) -> None:
    api("POST", f"{BOX}/checkpoints", {"tag": "one"}).ok(201)
    api("POST", f"{BOX}/checkpoints").ok(201)
    api("GET", f"{BOX}/checkpoints").ok()
    api("POST", f"{BOX}/rollback", {"tag": "one"}).ok()
    twin = api("POST", f"{BOX}/fork", {"tag": "one", "lease": "7m"}).ok(201)
    assert twin["name"].startswith("fork-") and twin["plan"]["policy"]["lease"] == "7m"
    secret = {"passphrase": "correct horse battery"}
    api("POST", f"{BOX}/export", {"tag": "one", "destination": str(file), **secret}).ok()
    api("POST", "/v1/checkpoints/import",
        {"name": "again", "source": str(file), "labels": ["tour=2"], **secret}).ok(201)
    api("DELETE", f"{BOX}/checkpoints/one").ok()
    api("POST", f"{BOX}/save", {"folder": str(file)}).refused("unsupported", "engine")


def tour_node(api: Api) -> None:
    for path in ("", "/node", "/stats", "/metrics", "/sandboxes", "/audit", "/audit/forwarding",
                 "/audit/verification"):
        api("GET", f"/v1{path}").ok()
    proof = {"head": api("GET", "/v1/audit/head").ok(), **api("GET", "/v1/audit/key").ok()}
    api("POST", "/v1/audit/verification", proof).ok()
    with api.lines("GET", "/v1/events?after=0&sandbox=tour") as events:
        assert next(events)["kind"] == "launch"


def tour_volumes(api: Api) -> None:
    plan = {"image": "busybox", "name": "disk", "keep": True, "policy": {"volumes": ["data:/d"]}}
    api("POST", "/v1/sandboxes", plan).ok(201)
    assert api("GET", "/v1/volumes").ok()["volumes"]
    api("DELETE", "/v1/sandboxes/disk?force=1").ok()
    api("DELETE", "/v1/volumes/data").ok()


def test_every_route_answers_as_described(api: Api, tmp_path: Path, remote: Json) -> None:
    """All but one, which needs an engine: see test_engine_checkpoints.py."""
    api.succeeded.clear()
    project, exported = tmp_path / "project", tmp_path / "exported"
    for folder in (project, exported):
        folder.mkdir()
    (project / "old").write_text("old\n")
    plan: Json = {"image": "busybox", "keep": True, "labels": ["tour=1"],
                  "policy": {"workspace": str(project), "lease": "10m"}}
    api("PUT", BOX, plan).ok(201)
    api("POST", f"{BOX}/update", {"lease": "20m"}).ok()
    api("POST", f"{BOX}/renew", {"lease": "1h"}).refused("invalid", "no body")
    api("POST", f"{BOX}/renew").ok()
    api("GET", f"{BOX}/stats").ok()

    tour_images(api, exported, remote)
    tour_commands(api)
    tour_session(api)
    tour_workspace(api, project)
    tour_grants(api, project)
    tour_checkpoints(api, tmp_path / "saved")
    tour_volumes(api)
    tour_node(api)

    api("POST", f"{BOX}/stop", {"timeout": "5"}).refused("invalid", "timeout")
    api("POST", f"{BOX}/stop", {"timeout": "5s"}).ok()
    assert api("GET", BOX).ok()["exit"]
    api("POST", f"{BOX}/start").ok(201)
    assert "tour" in api("DELETE", "/v1/sandboxes?label=tour&force=1").ok()["removed"]
    api("POST", "/v1/shutdown").ok()
    assert {operation["operationId"] for operation in operations().values()} - api.succeeded == {
        "saveContainer"}, "give a new route a place in this tour"
