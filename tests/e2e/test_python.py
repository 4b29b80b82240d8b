"""The Python client, and the examples that use it."""

import ast
import json
import os
import sys
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import pytest

import sandboxd
from harness import MIB, Node, Result, Word, finish, wait_for
from httplab import Authority, Request, Site
from netlab import SERVER4, Lab, LabNode
from rest import load
from roots import REPOSITORY

PACKAGE = Path(sandboxd.__file__).parent


@pytest.fixture(scope="module")
def client(shared_node: Node) -> sandboxd.Client:
    return sandboxd.Client(shared_node.socket)


@pytest.fixture(scope="module")
def dev(client: sandboxd.Client) -> Iterator[sandboxd.Sandbox]:
    with client.create("busybox", name="dev", labels={"team": "a"}, env={"A": "1"}) as made:
        yield made


def test_it_needs_only_the_standard_library() -> None:
    trees = [ast.parse(path.read_text()) for path in PACKAGE.glob("*.py")]
    nodes = [node for tree in trees for node in ast.walk(tree)]
    modules = {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    modules |= {node.module or "" for node in nodes
                if isinstance(node, ast.ImportFrom) and node.level == 0}
    assert modules and {name.split(".")[0] for name in modules} <= sys.stdlib_module_names


def test_policy_has_the_keys_of_the_schema() -> None:
    keys = set(load("launch-policy.schema.json")["properties"]) - {"$schema", "version", "secrets"}
    assert set(sandboxd.Policy.__annotations__) == keys


def test_commands(dev: sandboxd.Sandbox) -> None:
    result = dev.exec("cat; echo $A$B >&2; exit 2", input=b"\xff\0", env={"B": "2"})
    assert (result.code, result.stdout_bytes, result.stderr) == (2, b"\xff\0", "12\n")
    with pytest.raises(sandboxd.CommandFailed, match="ended with 2"):
        result.check()
    assert dev.exec(["sleep", "701"], timeout=0.5).timed_out
    with pytest.raises(sandboxd.Error) as refused:
        dev.exec(["nothing"])
    assert (refused.value.code, refused.value.retry) == ("command_not_found", False)

    assert list(dev.stream("cat", input="é")) == [sandboxd.Output("stdout", "é"),
                                                  sandboxd.Exit(0, "exit")]
    with closing(dev.stream("echo up; exec sleep 702")) as events:
        assert next(events) == sandboxd.Output("stdout", "up\n")
    wait_for(lambda: dev.exec(["pidof", "sleep"]).code == 1, "the command to go")

    with pytest.raises(sandboxd.Error, match="nothing"):
        dev.stream(["nothing"])
    unread = dev.stream([Path("/bin/sleep"), "702"])
    assert dev.exec(["pidof", "sleep"]).code == 0
    unread.close()
    wait_for(lambda: dev.exec(["pidof", "sleep"]).code == 1, "the command to go")

    job = dev.spawn("echo started; sleep 701")
    assert dev.spawned() == [job]
    wait_for(lambda: job.output() == b"started\n", "its output")
    assert job.wait(0.05) is None
    job.kill()
    assert job.wait() == sandboxd.Exit(137, "signal")


def test_files(dev: sandboxd.Sandbox) -> None:
    dev.write("/tmp/a b+c#d", "#!/bin/sh\necho ran", mode=0o700)
    assert dev.exec(["/tmp/a b+c#d"]).stdout == "ran\n"
    assert dev.read("/tmp/a b+c#d", offset=15) == b"ran"
    with pytest.raises(sandboxd.Error, match="over the limit of 5"):
        dev.read("/tmp/a b+c#d", limit=5)
    with pytest.raises(sandboxd.Error, match="over the limit of 8 MiB"):
        dev.exec("cat", input=bytes(9 * MIB))


def test_finding_and_following(client: sandboxd.Client, dev: sandboxd.Sandbox) -> None:
    assert client.create("busybox", name="dev", labels={"team": "a"}, env={"A": "1"},
                         reuse=True) == dev == client.get("dev")
    assert client.find({"team": None}) == [dev] and client.find({"team": "b"}) == []
    with pytest.raises(sandboxd.Error, match="dev is running"):
        client.remove({"team": "a"})
    with pytest.raises(sandboxd.Error, match="needs"):
        client.remove({}, force=True)
    with closing(client.events(kinds=["exit"])) as events:
        result = client.run("busybox", ["wc", "-c"], input="abc")
        assert (result.stdout, next(events)["name"]) == ("3\n", result.sandbox)


def test_times_are_seconds(client: sandboxd.Client, dev: sandboxd.Sandbox) -> None:
    assert client.run("busybox", "sleep 701", timeout=1, policy={"lease": 60}).timed_out
    with dev.fork(ceilings={"lease": 90}, wait=60) as twin:
        assert twin.renew() == 90
        twin.update({"lease": 120.5})
        assert twin.renew() == 120.5
        twin.stop(0)


def test_daemon_that_stops_midway(client: sandboxd.Client, dev: sandboxd.Sandbox,
                                  shared_node: Node) -> None:
    events, output = client.events(kinds=["remove"]), dev.stream("sleep 701")
    shared_node.ok("shutdown")
    for cut, retry in ((events, True), (output, False)):
        with pytest.raises(sandboxd.Error) as broken:
            list(cut)
        assert (broken.value.code, broken.value.retry) == ("interrupted", retry)
    assert shared_node.names() == ["dev"]


@pytest.mark.slow
def test_lease_lasts_while_it_is_renewed(client: sandboxd.Client) -> None:
    with client.create("busybox", policy={"lease": "2s"}) as box:
        with box.renewing():
            time.sleep(3)
            assert box.inspect()["status"] == "running"
        wait_for(lambda: "exit" in box.inspect(), "its lease to end")
        assert box.inspect()["exit"]["cause"] == "lease"


def test_missing_daemon(tmp_path: Path) -> None:
    with pytest.raises(sandboxd.Error) as refused:
        sandboxd.Client(tmp_path / "nothing.sock").find()
    assert (refused.value.code, refused.value.retry) == ("unavailable", True)


def example(node: Node, name: str, *args: Word, **env: str) -> Result:
    """With no daemon yet, as for a newcomer."""
    node.ok("shutdown")
    env.update(PYTHONPATH=str(PACKAGE.parent), PATH=f"{node.build}/bin:{os.environ['PATH']}")
    return finish(node.spawn(sys.executable, REPOSITORY / "examples" / name, *args, env=env))


def test_batch_evaluation(node: Node, tmp_path: Path) -> None:
    solutions = {"right": ("expr $1 + $2", "pass"),
                 "vandal": ("rm /expected; expr $1 + $2", "fail"),
                 "cheat": ("(while :; do echo 0 >/expected; done) >&- 2>&- & echo 4", "fail"),
                 "endless": ("sleep 701", "timeout"),
                 "bomb": ("kill 1; sleep 701", "fail"),
                 "right-again": ("echo $(($1 + $2))", "pass"),
                 "right-at-last": ("echo 5", "pass")}
    for name, (script, _) in solutions.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
    lines = example(node, "batch_evaluation.py", "--image", "busybox", "--workers", "2",
                    "--seconds", "6", "--setup", "echo 5 >/expected",
                    "--check", "/solution 2 3 >/got; cmp /got /expected",
                    *(tmp_path / name for name in solutions)).ok().splitlines()
    assert [json.loads(line) for line in lines] == [
        {"solution": name, "verdict": verdict} for name, (_, verdict) in solutions.items()]
    assert node.names() == []


@pytest.mark.root
def test_coding_agent(tmp_path_factory: pytest.TempPathFactory, debian_tarball: Path) -> None:
    """The model is a script, on a private network."""
    def model(request: Request) -> None:
        heard.append(json.loads(b"".join(request.body()))["messages"][-1]["content"])
        request.reply(json.dumps({"choices": [{"message": {"content": answers.pop(0)}}]}).encode())

    key, heard = "sk-" + os.urandom(16).hex(), list[str]()
    answers = [r"printf '%s\033[2J' $MODEL_API_KEY", "bash -c 'echo >/dev/tcp/other.test/443'",
               "sed -i s/-/+/ add.sh", "DONE"]
    authority = Authority(tmp_path_factory.mktemp("authority") / "ca")
    checkout = tmp_path_factory.mktemp("checkout")
    (checkout / "add.sh").write_text("echo $(($1 - $2))\n")
    site = Site(authority.server("model.test"))
    site.handler = model

    with Lab(tmp_path_factory.mktemp("lab")) as lab, closing(LabNode(lab)) as node:
        lab.names.update({"model.test": [SERVER4], "other.test": [SERVER4]})
        lab.tcp(site, port=443)
        node.ok("image", "import", debian_tarball, "debian")
        policy = node.home / "node-policy.json"
        policy.write_text(json.dumps({"version": 1, "network": {"ca_files": [str(authority.pem)]}}))
        policy.chmod(0o600)
        said = example(node, "coding_agent.py", checkout, "Fix add.sh", "--image", "debian",
                       "--api", "https://model.test/v1/chat/completions", "--model", "any",
                       "--check", "test $(sh add.sh 2 3) = 5", "--apply", MODEL_API_KEY=key).ok()
        assert node.names() == [] and "other.test" not in lab.queries

    assert (checkout / "add.sh").read_text() == "echo $(($1 + $2))\n"
    assert [request.headers["Authorization"] for request in site.seen] == [f"Bearer {key}"] * 4
    assert heard[0] == "Fix add.sh" and len(heard[1]) > 30 and key not in said + "".join(heard)
    assert "\x1b" not in said and "[denied" in said and "+echo $(($1 + $2))" in said
