"""`sandboxctl mcp`, with the protocol's official client, and with lines that none would send."""

import base64
import json
import shutil
import signal
import time
from pathlib import Path
from typing import Any

import pytest

from archives import Json
from engine_programs import call
from harness import MIB, Box, Node, Process, Result, Word, finish, read_line, wait_for
from roots import cached

CLIENT = Path(__file__).with_name("mcp")
STATELESS = "2026-07-28"
META = "io.modelcontextprotocol/"
TOOLS = ["run", "read_file", "write_file", "diff", "checkpoint", "rollback", "list_checkpoints"]


@pytest.fixture(scope="module")
def official() -> Path:
    def install(scratch: Path) -> Path:
        folder = Path(shutil.copytree(CLIENT, scratch / "client"))
        call("npm", "ci", "--prefix", folder, "--ignore-scripts", "--no-audit", "--no-fund")
        return folder

    if not shutil.which("npm"):
        pytest.skip("the official client needs Node.js and npm")
    key = "".join(path.read_text() for path in sorted(CLIENT.iterdir()))
    return cached("mcp", key, install) / "client.mjs"


class Peer:
    """A program that takes and gives JSON lines."""

    def __init__(self, process: Process) -> None:
        self.process = process

    def send(self, message: Json | bytes) -> None:
        assert self.process.stdin
        data = json.dumps(message).encode() if isinstance(message, dict) else message
        self.process.stdin.write(data + b"\n")

    def receive(self) -> Json:
        message: Json = json.loads(read_line(self.process) or finish(self.process).err)
        return message

    def ask(self, message: Json | bytes) -> Json:
        self.send(message)
        return self.receive()

    def use(self, tool: str, /, fails: bool = False, **arguments: Any) -> str:
        result = self.call(tool, arguments)
        assert result["isError"] == fails, result
        [block] = result["content"]
        return str(block["text"])

    def call(self, tool: str, arguments: Json) -> Json:
        raise NotImplementedError

    def close(self) -> Result:
        return finish(self.process)


class Official(Peer):
    def __init__(self, node: Node, client: Path, mode: str, *flags: Word, **options: Any) -> None:
        super().__init__(node.spawn("node", client, mode, node.build / "bin/sandboxctl", "mcp",
                                    *flags, **options))
        self.hello = self.receive()

    def call(self, tool: str, arguments: Json) -> Json:
        return self.ask({"name": tool, "arguments": arguments})


class Raw(Peer):
    def __init__(self, node: Node, *flags: Word, **options: Any) -> None:
        super().__init__(node.start("mcp", *flags, **options))

    def call(self, tool: str, arguments: Json) -> Json:
        result: Json = self.ask(request("tools/call", name=tool, arguments=arguments))["result"]
        return result


def request(method: str, id: int | str = 1, version: str = STATELESS, **params: Any) -> Json:
    meta = {META + "protocolVersion": version, META + "clientCapabilities": {}}
    return {"jsonrpc": "2.0", "id": id, "method": method, "params": {"_meta": meta, **params}}


def sleepers(box: Box) -> int:
    return int(box.sh("ps -o args | grep -c '^sleep 701'").out)


@pytest.mark.parametrize("mode, version", [
    pytest.param("legacy", "2025-11-25", marks=pytest.mark.slow), ("auto", STATELESS)])
def test_a_whole_task(node: Node, official: Path, tmp_path: Path, mode: str, version: str) -> None:
    (tmp_path / "notes").write_text("one\n")
    agent = Official(node, official, mode, "--workspace", tmp_path, "-e", "WORD=hi", "busybox")
    assert (agent.hello["version"], agent.hello["server"]["name"]) == (version, "sandboxd")
    assert [tool["name"] for tool in agent.hello["tools"]] == TOOLS and node.names() == []

    assert agent.use("run", command="echo $WORD; pwd; cat >&2; exit 3", input="in") == (
        "hi\n/workspace\n[standard error]\nin\n[exit code 3]")
    assert agent.use("diff") == "no changes"
    agent.use("write_file", path="notes", content="twö\n")
    agent.use("checkpoint", tag="good")
    agent.use("run", command="rm notes")
    assert "no such file" in agent.use("read_file", fails=True, path="notes")
    assert agent.use("list_checkpoints").split()[0] == "good"
    agent.use("rollback", tag="good")
    assert agent.use("read_file", path="notes") == "twö\n"
    assert "-one\n+twö\n" in agent.use("diff", paths=["notes"])
    agent.close().ok()

    name = wait_for(lambda: node.ok("ls", "-q", "--status", "stopped").strip(), "it to stop")
    assert (tmp_path / "notes").read_text() == "one\n"
    node.ok("apply", name)
    assert (tmp_path / "notes").read_text() == "twö\n"


def test_official_client_cancels(box: Box, official: Path) -> None:
    agent = Official(box.node, official, "legacy", "--sandbox", "box")
    assert "diff" not in [tool["name"] for tool in agent.hello["tools"]]
    agent.send({"name": "run", "arguments": {"command": "setsid sleep 701 & wait"},
                "timeout": 6000})
    wait_for(lambda: sleepers(box) == 1, "the command")
    assert "thrown" in agent.receive()
    wait_for(lambda: sleepers(box) == 0, "the command to go")
    assert agent.call("apply", {}) == {"thrown": -32602}
    assert agent.use("run", command="echo still") == "still\n[exit code 0]"
    agent.close().ok()
    assert box.inspect()["status"] == "running"


def test_limits_of_the_tools(box: Box) -> None:
    agent = Raw(box.node, "--sandbox", "box")
    text = agent.use("run", fails=True, command="echo so far; sleep 701", timeout_seconds=1.0)
    assert text.startswith("so far\n[failed: it ran out of time")
    text = agent.use("run", command="seq 100000")
    assert len(text) < 66_000 and "left out" in text and text.endswith("100000\n[exit code 0]")

    digits = base64.b64encode(bytes(range(256))).decode()
    agent.use("write_file", path="/tmp/bytes", content=digits, base64=True)
    assert "base64" in agent.use("read_file", fails=True, path="/tmp/bytes")
    assert agent.use("read_file", path="/tmp/bytes", base64=True) == digits
    agent.use("write_file", path="/tmp/text", content="abc€def")
    assert agent.use("read_file", path="/tmp/text", length=5) == (
        "abc\n[there is more: read on from offset 3]")
    assert agent.use("read_file", path="/tmp/text", offset=3) == "€def"
    assert "timeout_seconds" in agent.use("run", fails=True, command="true", timeout_seconds=0)
    assert "whole" in agent.use("run", fails=True, command="true", timeout_seconds=1.5)
    assert "must be from" in agent.use("run", fails=True, command="true", timeout_seconds=2.0**62)
    assert "command" in agent.use("run", fails=True)
    assert "nothing; see list_checkpoints" in agent.use("rollback", fails=True, tag="nothing")
    agent.close().ok()


def test_no_tool_widens_or_applies(node: Node, tmp_path: Path) -> None:
    (tmp_path / "notes").write_text("one\n")
    agent = Raw(node, "--name", "agent", "--workspace", tmp_path, "-u", "nobody", "busybox")
    agent.use("write_file", path="notes", content="reviewed\n")
    agent.use("checkpoint", tag="early")
    assert agent.use("checkpoint", fails=True, tag="early").endswith("choose another tag]")
    before = Box(node, "agent").inspect()

    extras: list[Json] = [{"user": "0"}, {"tool": True}, {"mounts": ["/:/host"]}]
    for extra in extras:
        assert "unknown" in agent.use("run", fails=True, command="id", **extra)
    assert "denied" in agent.use("write_file", fails=True, path="/etc/a&user=0", content="")
    agent.use("read_file", fails=True, path=f"../../../..{tmp_path}/notes")
    agent.use("checkpoint", fails=True, tag="../apply")
    agent.use("rollback", fails=True, tag="../../apply")
    for tool in ("apply", "grant", "fork"):
        assert agent.ask(request("tools/call", name=tool))["error"]["code"] == -32602

    # The model's diff does not stand in for the person's.
    assert "+reviewed" in node.ok("diff", "agent")
    agent.use("write_file", path="notes", content="slipped in\n")
    assert "+slipped in" in agent.use("diff", paths=["/workspace/notes"])
    node.ctl("apply", "agent").refused("has changed since that diff")

    after = Box(node, "agent").inspect()
    assert (after["plan"], after["grants"]) == (before["plan"], [])
    agent.send(request("tools/call", name="run", arguments={"command": "sleep 701"}))
    wait_for(lambda: sleepers(Box(node, "agent")) == 1, "the command")
    node.ok("rollback", "agent", "early")
    assert "rolled back before" in agent.receive()["result"]["content"][0]["text"]
    assert "by a signal" in agent.use("run", command="kill -9 $$")
    node.ok("stop", "agent")
    assert "ask the user" in agent.use("rollback", fails=True, tag="early")
    assert not node.records("grant") and not node.records("apply")
    assert (tmp_path / "notes").read_text() == "one\n"
    agent.close().ok()


@pytest.mark.slow
def test_how_its_sandbox_ends(node: Node) -> None:
    agent = Raw(node, "busybox")
    agent.use("run", command="true")
    agent.send(request("tools/call", name="run", arguments={"command": "sleep 701"}))
    agent.process.send_signal(signal.SIGTERM)
    assert agent.close().status == 0 and node.names() == []

    flags = ("--name", "kept", "--lease", "2s", "--allow", "api.test", "--secret", "KEY@api.test")
    agent = Raw(node, *flags, "busybox", env={"KEY": "0123456789abcdef"})
    agent.use("write_file", path="/mark", content="here")
    assert "stopped" in agent.close().err

    agent = Raw(node, *flags, "busybox", env={"KEY": "0123456789abcdef"})
    assert agent.use("read_file", path="/mark") == "here"
    assert "secret" in [grant["kind"] for grant in Box(node, "kept").inspect()["grants"]]
    time.sleep(3)  # longer than its lease
    assert "0123" not in agent.use("run", command='test "$KEY" && echo $KEY')
    # Another command line gets no sandbox that was granted more than it says.
    other = Raw(node, "--name", "kept", "busybox")
    assert "another plan" in other.use("run", fails=True, command="true")
    other.close().ok()
    assert Box(node, "kept").inspect()["status"] == "running"
    agent.process.kill()
    assert Box(node, "kept").wait()["cause"] == "lease"


def test_bad_command_lines(box: Box) -> None:
    box.node.ctl("mcp").refused("IMAGE")
    box.node.ctl("mcp", "--sandbox", "nothing").refused("nothing")
    box.node.ctl("mcp", "--sandbox", "box", "--memory", "1G").refused("no other option")
    agent = Raw(box.node, "--mount", "/etc:/e", "busybox")
    assert "node policy" in agent.use("run", fails=True, command="true")
    agent.close().ok()


@pytest.mark.parametrize("asked, given", [
    ("2025-06-18", "2025-06-18"), ("2025-03-26", "2024-11-05"), (STATELESS, "2025-11-25"),
    ("1999-01-01", "2025-11-25")])
def test_handshake(shared_node: Node, asked: str, given: str) -> None:
    server = Raw(shared_node, "busybox")
    plain: Json = {"jsonrpc": "2.0", "id": "a"}
    assert server.ask({**plain, "method": "tools/list"})["error"]["code"] == -32602
    reply = server.ask({**plain, "method": "initialize", "params": {"protocolVersion": asked}})
    assert reply["result"]["protocolVersion"] == given
    server.send({"jsonrpc": "2.0", "method": "notifications/initialized"})
    assert server.ask({**plain, "method": "ping"}) == {**plain, "result": {}}
    assert list(server.ask({**plain, "method": "tools/list"})["result"]) == ["tools"]
    assert server.close().ok() == ""


def test_bad_messages(shared_node: Node) -> None:
    server = Raw(shared_node, "busybox")
    cases: list[tuple[Json | bytes, int, int | None]] = [
        (b"{", -32700, None),
        (b"\xff\x00", -32700, None),
        (b"[]", -32600, None),
        (b'{"a":' * 100, -32700, None),
        (b" " * (17 * MIB) + b"x", -32600, None),
        (b'{"jsonrpc": "2.0", "id": 1, "method": "ping", "method": "ping"}', -32600, 1),
        ({"jsonrpc": "2.0", "id": None, "method": "ping"}, -32600, None),
        ({"jsonrpc": "1.0", "id": 1, "method": "ping"}, -32600, 1),
        ({"jsonrpc": "2.0", "id": 1, "method": "ping", "params": []}, -32600, 1),
        (request("resources/list"), -32601, 1),
        (request("ping"), -32601, 1),
        (request("tools/list", cursor="x"), -32602, 1),
        (request("tools/call", name="run", arguments="ls"), -32602, 1),
        (request("tools/list", _meta={META + "protocolVersion": STATELESS}), -32602, 1),
        (request("server/discover", version="2030-01-01"), -32022, 1),
    ]
    for message, code, id in cases:
        reply = server.ask(message)
        assert (reply["error"]["code"], reply.get("id")) == (code, id), str(message)[:100]
    assert reply["error"]["data"]["supported"][0] == STATELESS

    for unanswered in (b"", b'{"jsonrpc": "2.0", "id": 9, "result": {}}',
                       b'{"jsonrpc": "2.0", "method": "notifications/cancelled", "params": 1}'):
        server.send(unanswered)
    found = server.ask(request("server/discover", id="last"))
    assert (found["id"], found["result"]["resultType"]) == ("last", "complete")
    assert server.close().ok() == ""


def test_calls_take_turns_and_can_be_withdrawn(box: Box) -> None:
    server = Raw(box.node, "--sandbox", "box")
    for id, command in enumerate(["sleep 701", "touch /tmp/never", "ls /tmp/never"]):
        server.send(request("tools/call", id, name="run", arguments={"command": command}))
    assert server.ask(request("tools/list", "meanwhile"))["id"] == "meanwhile"
    for id in (1, 0):
        server.send({"jsonrpc": "2.0", "method": "notifications/cancelled",
                     "params": {"requestId": id}})
    reply = server.receive()
    assert reply["id"] == 2 and "No such file" in reply["result"]["content"][0]["text"]
    assert server.close().ok() == ""
