"""Running commands and moving files with nothing but HTTP, and the same through sandboxctl."""

import base64
import http.client
import os
import random
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from archives import Json
from harness import MIB, Box, Node, finish, wait_for
from rest import Api

BOX = "/v1/sandboxes/box"
# One child leaves its session, and another its parent as well.
TREE = "setsid sleep 701 & (setsid sleep 701 &); echo up; sleep 701"


@pytest.fixture(scope="module")
def api(box: Box) -> Api:
    return Api(box.node)


def shell(script: str, **more: object) -> Json:
    return {"args": ["sh", "-c", script], **more}


def run(api: Api, script: str, query: str = "", **more: object) -> Json:
    result: Json = api("POST", f"{BOX}/exec?{query}", shell(script, **more)).ok()
    return result


def sleepers(api: Api) -> int:
    return int(run(api, "ps -o args | grep -c '^sleep 701'")["stdout"])


def test_exec_through_curl(box: Box) -> None:
    status, result = box.node.api("POST", f"{BOX}/exec", shell(
        "tr a-z A-Z; echo $A >&2; pwd; id -un; exit 3",
        input="héllo\n", env=["A=b"], cwd="/tmp", user="nobody"))
    assert (status, result["stdout"], result["stderr"]) == (200, "HéLLO\n/tmp\nnobody\n", "b\n")
    assert result["exit"] == {"cause": "exit", "code": 3, "reported_by": "guest"}
    assert box.node.records("exec")[-1]["host"]["by"]["program"] == "curl"


def test_output_stays_data(api: Api) -> None:
    result = run(api, r"""printf '"}\n{"op":"exit"}\0\377\033\342\200\256\303'""")
    assert result["stdout"] == '"}\n{"op":"exit"}\0\ufffd\x1b\u202e\ufffd'

    data = random.Random(1).randbytes(3 * MIB + 1)
    result = run(api, "cat", "encoding=base64&max_output=4M", input=base64.b64encode(data).decode())
    assert base64.b64decode(result["stdout"]) == data and result["stdout_omitted"] == 0


def test_long_output_keeps_both_ends(api: Api) -> None:
    whole = "".join(f"{n}\n" for n in range(1, 20001))
    result = run(api, "seq 20000", "max_output=20B")
    assert result["stdout_omitted"] == len(whole) - 20
    assert result["stdout"] == f"{whole[:10]}\n[{len(whole) - 20} bytes left out]\n{whole[-10:]}"


def test_stream_comes_as_it_is_written(api: Api) -> None:
    script = r"printf 'a\303'; until [ -e /tmp/go ]; do sleep .05; done; printf '\251'; echo e >&2"
    with api.lines("POST", f"{BOX}/exec?stream=1", shell(script)) as lines:
        assert next(lines) == {"op": "attached", "name": "box"}
        assert next(lines) == {"op": "stdout", "data": "a"}
        run(api, "touch /tmp/go")
        *output, ending = lines
    assert {line["op"]: line["data"] for line in output} == {"stdout": "é", "stderr": "e\n"}
    assert (ending["op"], ending["code"]) == ("exit", 0)


def test_timeout_kills_the_tree_and_nothing_else(api: Api, box: Box) -> None:
    run(api, "setsid sleep 701 >&- 2>&- & echo $! >/tmp/bystander", timeout="1m")
    result = run(api, TREE, timeout="2s")
    assert result["exit"] == {"cause": "timeout", "code": 124, "reported_by": "host"}
    assert result["stdout"] == "up\n"
    wait_for(lambda: sleepers(api) == 1, "the tree to go", 20)
    run(api, "kill $(cat /tmp/bystander)")

    ended = box.sh(TREE, "--timeout", "1s")
    assert ended.status == 124 and "--timeout" in ended.err
    wait_for(lambda: sleepers(api) == 0, "the tree to go", 20)


def test_timeout_needs_no_help_from_the_guest(api: Api, box: Box) -> None:
    vmm = box.inspect()["vmm_pid"]
    with api.lines("POST", f"{BOX}/exec?stream=1", shell(TREE, timeout="3s")) as lines:
        assert next(lines) and next(lines)["data"] == "up\n"
        os.kill(vmm, signal.SIGSTOP)
        try:
            assert [line["cause"] for line in lines] == ["timeout"]
        finally:
            os.kill(vmm, signal.SIGCONT)
    wait_for(lambda: sleepers(api) == 0, "the tree to go", 20)


@pytest.mark.parametrize("query", ["", "stream=1"])
def test_exec_ends_with_its_client(api: Api, query: str) -> None:
    with api.open("POST", f"{BOX}/exec?{query}", shell("sleep 701")):
        wait_for(lambda: sleepers(api) == 1, "the command")
    wait_for(lambda: sleepers(api) == 0, "the command to go")


def test_stalled_reader_stalls_only_itself(api: Api) -> None:
    with api.open("POST", f"{BOX}/exec?stream=1", shell("yes")):
        assert run(api, "sleep 1; echo fine")["stdout"] == "fine\n"
    wait_for(lambda: "sandbox-relay" not in api.node.processes().values(), "the relay to go")


@pytest.mark.parametrize("query, body, code, word", [
    ("", {"args": ["nothing"]}, "command_not_found", "nothing"),
    ("stream=1", {"args": ["/etc"]}, "command_not_runnable", "/etc"),
    ("", {}, "invalid", "command"),
    ("", shell("true", timeout=5), "invalid", "timeout"),
    ("", shell("true", timeout="0s"), "invalid", "timeout"),
    ("", shell("true", timeout="soon"), "invalid", "timeout"),
    ("", shell("true", input=[]), "invalid", "input"),
    ("encoding=base64", shell("true", input="a=b"), "invalid", "base64"),
    ("encoding=hex", shell("true"), "invalid", "encoding"),
    ("max_output=1G", shell("true"), "invalid", "16"),
])
def test_bad_exec(api: Api, query: str, body: Json, code: str, word: str) -> None:
    api("POST", f"{BOX}/exec?{query}", body).refused(code, word)


def test_background_exec_outlives_the_daemon(api: Api, shared_node: Node) -> None:
    script = "echo one; echo two >&2; until [ -e /tmp/on ]; do sleep .05; done; echo three; exit 4"
    started = api("POST", f"{BOX}/execs", shell(script)).ok(201)
    path = f"{BOX}/execs/{started['id']}"
    wait_for(lambda: len(api("GET", f"{path}/logs?raw=both").ok()) == 8, "its output")
    first = api("GET", f"{path}/logs?raw=stdout")
    assert first.ok() == b"one\n" and api("GET", f"{path}?wait=50ms").ok() == started

    shared_node.ok("shutdown")
    shared_node.ok("exec", "box", "touch", "/tmp/on")
    assert api("GET", f"{path}?wait=1m").ok()["exit"]["code"] == 4
    assert api("GET", f"{path}/logs?raw=both&from={first.headers['Sandboxd-Next']}").ok() == (
        b"three\n")
    assert api("GET", f"{BOX}/execs").ok()["execs"][-1]["status"] == "ended"
    assert shared_node.records("exec.end")[-1]["host"] == {"exec": started["id"]}


def test_background_kill_and_timeout(api: Api) -> None:
    timed = api("POST", f"{BOX}/execs", shell(TREE, timeout="1s")).ok(201)["id"]
    assert api("GET", f"{BOX}/execs/{timed}?wait=1m").ok()["exit"]["cause"] == "timeout"
    killed = api("POST", f"{BOX}/execs", shell(TREE)).ok(201)["id"]
    wait_for(lambda: sleepers(api) == 3, "the tree")
    api("POST", f"{BOX}/execs/{killed}/kill", {"signal": "LOUD"}).refused("invalid", "LOUD")
    assert api("POST", f"{BOX}/execs/{killed}/kill?wait=1m").ok()["exit"]["signal"] == 9
    wait_for(lambda: sleepers(api) == 0, "the tree to go", 20)

    before = api("GET", f"{BOX}/execs").ok()
    api("POST", f"{BOX}/execs", {"args": ["nothing"]}).refused("command_not_found")
    api("POST", f"{BOX}/execs", shell("cat", stdin=True)).refused("invalid", "input")
    api("POST", f"{BOX}/execs", shell("cat", input="x")).refused("invalid", "no standard input")
    api("GET", f"{BOX}/execs/0").refused("not_found", "no exec 0")
    assert api("GET", f"{BOX}/execs").ok() == before


def test_background_exec_across_checkpoints(api: Api) -> None:
    path = f"{BOX}/execs/" + api("POST", f"{BOX}/execs", shell(TREE)).ok(201)["id"]
    wait_for(lambda: sleepers(api) == 3, "the tree")
    tag = api("POST", f"{BOX}/checkpoints").ok(201)["tag"]
    assert api("GET", path).ok()["status"] == "running" and sleepers(api) == 3
    api("POST", f"{BOX}/rollback", {"tag": tag}).ok()
    assert api("GET", f"{path}?wait=1m").ok()["exit"]["cause"] == "rollback"
    wait_for(lambda: sleepers(api) == 0, "the tree to go", 20)


@pytest.mark.slow
def test_background_execs_are_bounded(api: Api) -> None:
    ids = [api("POST", f"{BOX}/execs", {"args": ["sleep", "1h"]}).ok(201)["id"] for _ in range(64)]
    assert api("POST", f"{BOX}/execs", {"args": ["true"]}).refused("unavailable", "64")["retry"]
    for id in ids:
        api("POST", f"{BOX}/execs/{id}/kill?wait=1m").ok()
    flood = api("POST", f"{BOX}/execs", shell("head -c 20m /dev/zero; echo end")).ok(201)["id"]
    api("GET", f"{BOX}/execs/{flood}?wait=2m").ok()
    kept = api("GET", f"{BOX}/execs/{flood}/logs?raw=stdout").ok()
    assert kept.endswith(b"end\n") and len(kept) <= 8 * MIB
    assert [exec["id"] for exec in api("GET", f"{BOX}/execs").ok()["execs"]] == [*ids[1:], flood]


def test_background_at_the_terminal(box: Box) -> None:
    node = box.node
    id = box.sh("echo out; echo err >&2; sleep 701", "-d").ok().strip()
    follower = node.start("logs", "-f", "--exec", id, "box")
    assert id in node.ok("execs", "box") and node.json("execs", "--json", "box")[-1]["id"] == id
    wait_for(lambda: node.ctl("logs", "--exec", id, "box").err == "err\n", "its output")
    node.ok("kill", "-s", "TERM", "box", id)
    assert node.ctl("wait", "box", id).status == 128 + signal.SIGTERM
    assert finish(follower).ok() == "out\n"
    box.sh("true", "-d", "-i").refused("-d", "-i")


def test_file_round_trip(api: Api, box: Box) -> None:
    data = random.Random(2).randbytes(9 * MIB)
    file = f"{BOX}/file?path=/tmp/new/a%20%26%0A%C3%A9"
    assert api("PUT", f"{file}&mode=750", data).ok() == {"path": "/tmp/new/a &\né", "size": 9 * MIB}
    assert api("GET", file).ok() == data
    assert api("GET", f"{file}&offset=5&length=3").ok() == data[5:8]
    assert api("GET", f"{file}&offset={10 * MIB}").ok() == b""

    run(api, "cd /tmp/new; chown nobody a*; ln -s a* link")
    assert box.node.api("PUT", f"{BOX}/file?path=tmp/new/link", b"{not json",
                        "-H", "Transfer-Encoding: chunked")[0] == 200
    assert run(api, "cd /tmp/new; cat a*; stat -c ' %a %U' a*; stat -c %F link; ls -A | grep -c box"
               )["stdout"] == "{not json 750 nobody\nsymbolic link\n0\n"
    assert api("PUT", file, b"").ok()["size"] == 0 and api("GET", file).ok() == b""


@pytest.mark.parametrize("method, query, code, word", [
    ("GET", "path=/nothing", "file_not_found", "/nothing"),
    ("GET", "path=/etc", "invalid", "directory"),
    ("GET", "path=/dev/zero", "invalid", "regular"),
    ("GET", "path=/proc/1/environ&user=nobody", "denied", "denied"),
    ("GET", "path=/etc/passwd&user=stranger", "invalid", "stranger"),
    ("GET", "path=/etc/passwd&offset=-1", "invalid", "offset"),
    ("GET", "path=/etc/passwd%00.txt", "invalid", "NUL"),
    ("GET", "", "invalid", "path"),
    ("PUT", "path=/etc", "invalid", "directory"),
    ("PUT", "path=/etc/passwd/x", "invalid", "directory"),
    ("PUT", "path=/etc/passwd&user=nobody", "denied", "denied"),
    ("PUT", "path=/tmp/x&mode=999", "invalid", "octal"),
])
def test_bad_file(api: Api, method: str, query: str, code: str, word: str) -> None:
    api(method, f"{BOX}/file?{query}", b"x" if method == "PUT" else None).refused(code, word)


def test_failed_write_keeps_the_old_file(api: Api) -> None:
    run(api, "mkdir /small; mount -t tmpfs -o size=64k none /small; echo old >/small/f")
    api("PUT", f"{BOX}/file?path=/small/f", bytes(MIB)).refused("no_space", "/small/f")
    assert run(api, "cat /small/f; ls -A /small")["stdout"] == "old\nf\n"


@pytest.mark.parametrize("signal_name, words", [("STOP", "rolled back"), ("KILL", "killed")])
def test_write_that_is_cut_short_is_cancelled(api: Api, signal_name: str, words: str) -> None:
    tag = api("POST", f"{BOX}/checkpoints").ok(201)["tag"]
    trap = api("POST", f"{BOX}/execs", shell(
        f"until [ -d /tmp/stuck ]; do :; done; kill -{signal_name} -1")).ok(201)["id"]
    with ThreadPoolExecutor() as pool:
        write = pool.submit(api, "PUT", f"{BOX}/file?path=/tmp/stuck/file", bytes(64 * MIB))
        api("GET", f"{BOX}/execs/{trap}?wait=1m").ok()
        if signal_name == "KILL":
            write.result()
        api("POST", f"{BOX}/rollback", {"tag": tag}).ok()
        write.result().refused("cancelled", words)


def test_cut_read_does_not_look_whole(api: Api) -> None:
    run(api, "truncate -s 1G /tmp/huge")
    with api.open("GET", f"{BOX}/file?path=/tmp/huge") as response:
        assert response.read(10) == bytes(10)
        api.node.ok("stop", "-t", "1ms", "box")
        with pytest.raises(http.client.IncompleteRead):
            response.read()
    api("POST", f"{BOX}/exec", shell("true")).refused("not_running", 'with the cause "')
    api("GET", f"{BOX}/execs").refused("not_running")
    api("POST", f"{BOX}/start").ok(201)
