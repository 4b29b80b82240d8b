"""Secrets and HTTP rules through the whole stack, with real clients in the guest."""

import base64
import json
import os
import re
import shlex
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import pytest

from archives import Json
from harness import (NOBODY, Box, Node, children, descriptors, finish, process_status, read_line,
                     wait_for)
from httplab import ASK, DIAL, MESSAGE, READY, Authority, Request, Site, mirror
from netlab import PRIVATE4, SERVER4, Lab, LabNode

pytestmark = pytest.mark.root

VALUE = "sk-live-" + os.urandom(16).hex()
ENV = {"KEY": VALUE}
API = ("--allow", "api.test", "--secret", "KEY@api.test")
CURL = 'curl -sS -H "Authorization: Bearer $KEY"'


@pytest.fixture(scope="module")
def authority(tmp_path_factory: pytest.TempPathFactory) -> Authority:
    return Authority(tmp_path_factory.mktemp("secrets") / "ca")


@pytest.fixture(scope="module")
def host(tmp_path_factory: pytest.TempPathFactory, authority: Authority,
         debian_tarball: Path) -> Iterator[LabNode]:
    with Lab(tmp_path_factory.mktemp("lab")) as lab, closing(LabNode(lab)) as node:
        node.ok("image", "import", debian_tarball, "debian")
        policy = node.home / "node-policy.json"
        policy.write_text(json.dumps({"version": 1, "network": {"ca_files": [str(authority.pem)]}}))
        policy.chmod(0o600)
        yield node


@pytest.fixture
def site(host: LabNode, authority: Authority) -> Site:
    made = Site(authority.server("api.test", "other.test"))
    host.lab.reset()
    host.lab.names.update({"api.test": [SERVER4], "other.test": [SERVER4]})
    for port in (80, 443):
        host.lab.tcp(made, port=port)
    return made


@pytest.fixture(scope="module")
def agent(host: LabNode) -> Box:
    host.ok("create", "--name", "agent", *API, "debian", env=ENV)
    return Box(host, "agent")


@contextmanager
def granted(box: Box, *flags: str) -> Iterator[None]:
    box.node.ok("grant", box.name, *flags, env={"EXTRA": "extra-value"})
    try:
        yield
    finally:
        for flag, value in zip(flags[::2], flags[1::2]):
            box.node.ctl("revoke", box.name, flag, value)


def placeholder(box: Box) -> str:
    return box.sh("printf %s $KEY").ok()


def authorizations(site: Site) -> list[str]:
    return [request.headers["Authorization"] for request in site.seen]


def last(node: Node, kind: str) -> Json:
    observed: Json = wait_for(lambda: node.records(kind), f"a record of {kind}")[-1]["host"]
    return observed


def broker_of(box: Box) -> int:
    return children(box.inspect()["shim_pid"], "sandbox-http")[0]


def memory_holds(pid: int, *texts: str) -> list[bool]:
    found = [False] * len(texts)
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        for line in Path(f"/proc/{pid}/maps").read_text().splitlines():
            start, end = (int(edge, 16) for edge in line.split()[0].split("-"))
            for at in range(start, end, 1 << 24) if line.split()[1].startswith("rw") else ():
                with suppress(OSError):
                    data = os.pread(memory.fileno(), min(end - at, (1 << 24) + 256), at)
                    found = [seen or text.encode() in data for seen, text in zip(found, texts)]
    return found


def test_a_task_uses_its_secret_from_its_first_moment(host: LabNode, site: Site) -> None:
    shown = host.run(f"{CURL} 'https://api.test/v1/x?private=1'", "--name", "first", *API,
                     "-e", "KEY", image="debian", env={"KEY": "first-value"}).ok()
    assert authorizations(site) == ["Bearer first-value"]
    assert re.search("Authorization: Bearer sandboxd-secret-[0-9a-f]{32}\n", shown)
    assert last(host, "http") == {"protocol": "tcp", "name": "api.test", "port": 443,
                                  "method": "GET", "path": "/v1/x", "secrets": ["KEY"]}
    assert "GET api.test:443/v1/x with KEY\n" in host.ok("audit", "show", "first")
    assert "first-value" not in host.ok("audit", "show", "--json")


def test_forks_and_rollbacks_have_the_secrets_of_the_moment(host: LabNode, site: Site) -> None:
    host.ok("create", "--name", "parent", *API, "debian", env=ENV)
    parent = Box(host, "parent")
    mark = placeholder(parent)
    use = f'curl -sS -H "Authorization: {mark}" https://api.test/'
    parent.sh(use).ok()
    child = parent.fork(parent.checkpoint("used"), "child")
    stored = [path.read_bytes() for path in host.home.glob("sandboxes/*/checkpoints/*")
              if path.stat().st_mode & 0o200]
    assert any(mark.encode() in data for data in stored)
    assert not any(VALUE.encode() in data for data in stored)

    host.ok("revoke", "parent", "--secret", "KEY@api.test")
    parent.roll_back("used")
    for box in (child, parent):
        box.sh(use).ok()
    # With no secret it has no broker, and meets the server's own certificate.
    parent.fork("used", "late").sh(f"{use} --insecure").ok()
    assert authorizations(site) == [VALUE, VALUE, mark, mark]

    host.ok("stop", "-t", "0s", "child")
    assert "KEY was lost" in host.ctl("rollback", "child", "used").err
    host.ok("grant", "child", "--secret", "KEY@api.test", env={"KEY": "a-new-value"})
    child.sh(use).ok()
    assert authorizations(site)[-1] == "a-new-value"

    host.ok("stop", "-t", "0s", "child")
    host.ok("start", "child")
    host.ok("grant", "child", "--secret", "KEY@api.test", env={"KEY": "a-third-value"})
    assert placeholder(child) != mark
    child.roll_back("used")
    assert "a-third-value" not in child.sh(use).ok() and placeholder(child) == mark
    assert authorizations(site)[-1] == "a-third-value"
    host.ok("rm", "-f", "parent", "child", "late")


@pytest.mark.slow
def test_portable_checkpoint_keeps_the_placeholder(host: LabNode, site: Site) -> None:
    host.ok("create", "--name", "dumped", *API, "debian", env=ENV)
    box = Box(host, "dumped")
    use = f'curl -sS -H "Authorization: {placeholder(box)}" https://api.test/'
    box.sh(use).ok()
    host.ok("checkpoint", "--portable", "dumped", "used")
    box.roll_back("used")
    box.sh(use).ok()
    assert authorizations(site) == [VALUE, VALUE]
    host.ok("rm", "-f", "dumped")


def test_python_git_and_basic_credentials(agent: Box, site: Site) -> None:
    program = ("import os, ssl, urllib.request as u; c = ssl.create_default_context();"
               "c.verify_flags |= ssl.VERIFY_X509_STRICT;"
               "r = u.Request('https://api.test/', b'hi', {'Authorization': os.environ['KEY']});"
               "print(u.urlopen(r, context=c).read().decode())")
    assert placeholder(agent) in agent.sh(f"python3 -c {shlex.quote(program)}").ok()
    assert authorizations(site) == [VALUE]

    real = "Basic " + base64.b64encode(f"me:{VALUE}".encode()).decode()
    site.handler = lambda request: (
        request.reply(b"1" * 40 + b"\trefs/heads/main\n" if "refs" in request.line else b"")
        if request.headers["Authorization"] == real
        else request.reply(b"", "WWW-Authenticate: Basic", status="401 Who"))
    assert "refs/heads/main" in agent.sh("git ls-remote https://me:$KEY@api.test/r.git").ok()


def test_the_value_is_nowhere_but_in_the_shim_and_the_broker(agent: Box, site: Site) -> None:
    mark = placeholder(agent)
    assert mark in agent.sh(f"{CURL} https://api.test/ | tee /root/reply; sync").ok()
    assert authorizations(site) == [f"Bearer {VALUE}"]

    node, described = agent.node, agent.inspect()
    assert memory_holds(described["vmm_pid"], mark, VALUE) == [True, False]
    assert "KEY" in json.dumps(described) and VALUE not in json.dumps(described)
    for text, expected in ((mark, True), (VALUE, False)):
        search = node.spawn("grep", "-rlF", "--devices=skip", "-f", "-", node.home)
        assert bool(finish(search, text.encode()).out) == expected
    assert broker_of(agent) in node.processes()
    for pid in node.processes():
        for part in ("cmdline", "environ"):
            assert VALUE.encode() not in Path(f"/proc/{pid}/{part}").read_bytes()
        assert re.search(r"core file size +[01] ", Path(f"/proc/{pid}/limits").read_text())


def test_the_broker_is_jailed_apart_in_the_sandboxs_cgroup(agent: Box) -> None:
    broker, vmm = broker_of(agent), agent.inspect()["vmm_pid"]
    assert process_status(broker)["Uid"] not in (process_status(vmm)["Uid"], "0\t0\t0\t0")
    assert process_status(broker)["NSpid"].endswith("\t1")
    assert Path(f"/proc/{broker}/cgroup").read_text() == Path(f"/proc/{vmm}/cgroup").read_text()
    assert not [path for path in descriptors(broker) if path.startswith("/") and "null" not in path]


def test_no_secret_for_another_host_or_plain_http_or_a_redirect(agent: Box, site: Site) -> None:
    site.handler = lambda request: (
        request.reply(b"", "Location: https://other.test/", status="302 Found")
        if "/away" in request.line else mirror(request))
    follow = f"{CURL} --location-trusted -f https://api.test/away"
    denied = agent.sh(follow)
    assert denied.status != 0 and "--allow other.test:443" in denied.err

    with granted(agent, "--allow", "https://other.test/*"):
        agent.sh(f"{follow} && {CURL} -f http://api.test/").ok()
    real, fake = f"Bearer {VALUE}", f"Bearer {placeholder(agent)}"
    assert authorizations(site) == [real, real, fake, fake]
    assert last(agent.node, "http")["secrets"] == []


def test_one_name_may_have_a_value_for_each_host(agent: Box, site: Site, tmp_path: Path) -> None:
    (tmp_path / "key").write_text("from-a-file\r\n")
    with granted(agent, "--allow", "other.test"), \
            granted(agent, "--secret", f"KEY=@{tmp_path}/key@other.test"):
        agent.sh(f"{CURL} https://other.test/ https://api.test/").ok()
    assert authorizations(site) == ["Bearer from-a-file", f"Bearer {VALUE}"]


def test_another_host_header_is_refused(agent: Box, site: Site) -> None:
    result = agent.sh(f"{CURL} -H 'Host: other.test' -w '%{{http_code}}' https://api.test/")
    assert result.ok().endswith("421") and "another host" in result.err
    assert site.seen == [] and last(agent.node, "http.denied")["reason"] == "wrong_host"


def test_a_rule_denies_with_the_grant_that_would_allow(agent: Box, site: Site) -> None:
    curl = "curl -sS --path-as-is -w '%{http_code}' https://other.test"
    with granted(agent, "--allow", "GET https://other.test/v1/*"):
        for tail, status in (("/v1/a", "200"), ("/v1/../admin", "403"), ("/v1/a%2f..", "403")):
            assert agent.sh(curl + tail).ok().endswith(status)
        denied = agent.sh(f"{curl}/v1/a -X DELETE")
        command = re.findall(r"sandboxctl grant agent (.*)", denied.out)[0]
        assert denied.out.endswith("403") and command in denied.err
        record = last(agent.node, "http.denied")
        assert (record["method"], record["path"], record["count"]) == ("DELETE", "/v1/a", 1)
        with granted(agent, *shlex.split(command)):
            assert agent.sh(f"{curl}/v1/a -X DELETE").ok().endswith("200")
    assert [seen.line for seen in site.seen] == ["GET /v1/a HTTP/1.1", "DELETE /v1/a HTTP/1.1"]


def test_an_untrusted_or_private_server_gets_nothing(agent: Box, host: LabNode, site: Site,
                                                     tmp_path: Path) -> None:
    site.context = Authority(tmp_path / "stranger").server("api.test")
    curl = f"{CURL} -k -w '%{{http_code}}' https://api.test/"
    result = agent.sh(curl)
    assert re.search(r"certificate.*\n502$", result.ok()) and "ca_files" in result.err
    assert last(host, "http.denied")["reason"] == "bad_certificate"
    host.lab.names["api.test"] = [PRIVATE4]
    assert agent.sh(curl).ok().endswith(f"--allow {PRIVATE4}:443\n403")
    assert site.seen == []


@contextmanager
def endless_reply(site: Site) -> Iterator[threading.Event]:
    """The event is set when the server's connection ends."""
    ended = threading.Event()

    def handler(request: Request) -> None:
        request.start("Transfer-Encoding: chunked")
        request.chunk(b"open\n")
        with suppress(OSError):
            request.connection.recv(1)
        ended.set()

    site.handler = handler
    yield ended
    site.handler = mirror


@pytest.mark.parametrize("revoked", [("--secret", "EXTRA@other.test"),
                                     ("--allow", "https://other.test/stream")])
def test_revocation_needs_no_help_from_the_broker(agent: Box, site: Site,
                                                  revoked: tuple[str, str]) -> None:
    broker = broker_of(agent)
    with granted(agent, "--allow", "https://other.test/stream", "--allow", "https://other.test/b",
                 "--secret", "EXTRA@other.test"), endless_reply(site) as ended:
        reader = agent.start('curl -sSN -H "Authorization: $EXTRA" https://other.test/stream')
        assert read_line(reader) == "open\n" and authorizations(site) == ["extra-value"]
        with granted(agent, "--allow", "unrelated.test"):
            pass
        assert not ended.is_set()
        os.kill(broker, signal.SIGSTOP)
        try:
            agent.node.ok("revoke", agent.name, *revoked)
            assert ended.wait(30) and finish(reader).status != 0
        finally:
            os.kill(broker, signal.SIGCONT)


def test_grant_rotate_revoke_crash_and_restart(host: LabNode, site: Site) -> None:
    box = host.create("live", "--allow", "api.test", image="debian")
    assert placeholder(box) == ""
    site.handler = lambda request: request.reply(b"value-one value-two")
    for value in ("value-one", "value-two"):
        host.ok("grant", "live", "--secret", "KEY@api.test", env={"KEY": value})
        shown = box.sh(f"{CURL} https://api.test/").ok()
    mark = placeholder(box)
    assert shown == f"{mark} {mark}"

    first = broker_of(box)
    with endless_reply(site) as ended:
        reader = box.start(f"{CURL} -N https://api.test/")
        assert read_line(reader) == "open\n"
        os.kill(first, signal.SIGKILL)
        assert ended.wait(30) and finish(reader).status != 0
    assert "137" in last(host, "http.failed")["error"]["message"]
    site.handler = lambda request: request.reply(b"value-one value-two")
    assert wait_for(lambda: box.sh(f"{CURL} https://api.test/").out, "the new CA") == shown

    host.ok("revoke", "live", "--secret", "KEY@api.test")
    assert placeholder(box) == ""
    assert box.sh(f"KEY={mark}; {CURL} https://api.test/").ok() == shown
    assert authorizations(site) == [
        f"Bearer {value}" for value in ("value-one", *["value-two"] * 3, mark)]

    host.ok("grant", "live", "--secret", "KEY@api.test", env=ENV)
    host.ok("stop", "live")
    started = host.ctl("start", "live")
    assert started.status == 0 and "sandboxctl grant live --secret KEY@api.test" in started.err
    assert placeholder(box) == "" and "KEY" not in host.ok("grant", "live")
    host.ok("rm", "-f", "live")


def test_the_broker_ends_with_the_vmm(host: LabNode) -> None:
    host.ok("create", "--name", "doomed", *API, "busybox", env=ENV)
    box = Box(host, "doomed")
    broker = broker_of(box)
    os.kill(box.inspect()["vmm_pid"], signal.SIGKILL)
    box.wait()
    assert not Path(f"/proc/{broker}").exists()


def test_without_root(build_copy: Path, make_node: Callable[..., Node]) -> None:
    node = make_node(build_copy, NOBODY)
    assert node.run("echo $KEY", *API, env=ENV).ok().startswith("sandboxd-secret-")


ROGUE_BROKER = f"""#!/usr/bin/python3
import socket, struct
line, message = socket.socket(fileno=3), struct.Struct({MESSAGE.format!r})
line.send(message.pack({READY}, 0, 0, 0, 0, 0, b"", b"certificate"))
while data := line.recv(message.size):
    _, flow, _, port, *_ = message.unpack(data)
    line.send({{
        1: message.pack({DIAL}, flow, 0, 0, 0, 0, b"", b""),
        2: message.pack({ASK}, flow, 0, 0, 0, 0, b"GET", b"/" * 9000),
        3: message.pack({ASK}, flow, 0, 0, 0, 0, b"G T", b"/"),
        4: message.pack({READY}, flow, 0, 0, 0, 0, b"", b"another"),
        5: b"short",
        6: message.pack({ASK}, flow, 2**64 - 1, 0, 1, 0, b"GET", b"/"),
    }}.get(port, message.pack({ASK}, 0, 0, 0, 0, 0, b"GET", b"/")))
"""


def test_the_shim_does_not_trust_the_broker(host: LabNode, site: Site, build_copy: Path) -> None:
    (build_copy / "lib/sandboxd/sandbox-http").write_text(ROGUE_BROKER)
    with closing(LabNode(host.lab, build_copy)) as node:
        node.ok("create", "--name", "b", "--allow", "api.test:1-6", "--allow", "other.test",
                "--secret", "KEY@api.test", "--secret", "OTHER@other.test", "busybox",
                env={**ENV, "OTHER": "other-value"})
        box = Box(node, "b")
        box.sh("for port in 1 2 3 4 5; do netprobe echo tcp api.test $port; done")
        wait_for(lambda: len(node.records("http.failed")) == 5, "five brokers to be ended")
        assert node.records("http") == [] and host.lab.queries == []
        box.start("netprobe echo tcp api.test 6")
        assert last(node, "http")["secrets"] == ["KEY"]


def test_a_broker_that_cannot_start_fails_the_launch(node: Node, tmp_path: Path) -> None:
    policy = node.home / "node-policy.json"
    policy.write_text(json.dumps({"version": 1, "network": {"ca_files": [f"{tmp_path}/gone"]}}))
    policy.chmod(0o600)
    node.run("true", "--allow", "https://api.test/*").refused("HTTP broker", f"{tmp_path}/gone")


@pytest.mark.parametrize("value, words", [
    (None, "not set"), ("", "no value"), (f"{VALUE}\r\nX: y", "one line"),
    (f"{VALUE} ", "one line"), (VALUE * 300, "8192")],
    ids=["unset", "empty", "CRLF", "space", "long"])
def test_a_bad_value_is_refused_and_not_shown(agent: Box, value: str | None, words: str) -> None:
    node, env = agent.node, {} if value is None else {"BAD": value}
    for command in (("grant", agent.name), ("run", "--allow", "api.test")):
        result = node.ctl(*command, "--secret", "BAD@api.test",
                          *(["busybox", "true"] if command[0] == "run" else []), env=env)
        assert VALUE not in result.refused("BAD", words)


@pytest.mark.parametrize("value", [None, 7, f"{VALUE}\0x", f"{VALUE}\n"], ids=range(4))
def test_the_api_refuses_a_bad_value_too(agent: Box, value: object) -> None:
    grant = {"kind": "secret", "name": "BAD", "host": "api.test"}
    plan = {"image": "busybox", "secrets": {"BAD@api.test": value},
            "policy": {"version": 1, "allow": ["api.test"], "secrets": ["BAD@api.test"]}}
    bodies: dict[str, Json] = {
        f"/v1/sandboxes/{agent.name}/grants": {"grant": grant, "secret": value},
        "/v1/sandboxes": plan}
    for path, body in bodies.items():
        status, reply = agent.node.api("POST", path, body)
        assert status == 400 and "secret BAD" in str(reply) and VALUE not in str(reply)


def test_a_secret_implies_no_access(agent: Box) -> None:
    flags, words = ("--secret", "KEY@else.test"), ("no grant allows", "--allow else.test:443")
    agent.node.ctl("run", *flags, "busybox", "true", env=ENV).refused(*words)
    agent.node.ctl("grant", agent.name, *flags, env=ENV).refused(*words)
