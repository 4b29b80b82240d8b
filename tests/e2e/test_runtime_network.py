"""The engine's network: a pod whose namespace the test fills in, as a CNI plugin would."""

import ctypes
import json
import shutil
import socket
import subprocess
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

import pytest

from archives import BUILD
from bundles import OURS, Container
from harness import PATIENCE, Node, alive, finish, read_line, wait_for

pytestmark = pytest.mark.root
OWN, OWN6, SECOND = "10.77.0.2", "fd00:77::2", "10.78.0.2"
PEER, PEER6, DENIED = "10.77.0.9", "fd00:77::9", "10.77.0.66"
CLONE_NEWNET = 0x40000000
Socket = socket.socket


@dataclass
class Namespace:
    pid: int

    def ip(self, *commands: str) -> None:
        subprocess.run(["nsenter", "-n", "-t", str(self.pid), "ip", "-batch", "-"], check=True,
                       input="\n".join(commands).encode())

    def open(self, address: str, kind: int = socket.SOCK_STREAM) -> Socket:
        def make() -> Socket:
            with open(f"/proc/{self.pid}/ns/net") as namespace:
                assert ctypes.CDLL(None).setns(namespace.fileno(), CLONE_NEWNET) == 0
            return socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET, kind)

        with ThreadPoolExecutor(1) as thread:
            made = thread.submit(make).result()
        made.settimeout(PATIENCE)
        return made

    def server(self, address: str, port: int, kind: int = socket.SOCK_STREAM) -> Socket:
        made = self.open(address, kind)
        made.bind((address, port))
        if kind == socket.SOCK_STREAM:
            made.listen()
        return made


@dataclass
class Pod:
    member: Container
    inside: Namespace
    outside: Namespace


@pytest.fixture(scope="module", params=[OURS, "runc"])
def pod(request: pytest.FixtureRequest, shared_node: Node, busybox_root: Path,
        tmp_path_factory: pytest.TempPathFactory) -> Iterator[Pod]:
    def make(runtime: str, role: str) -> Container:
        made = Container(shared_node, runtime, tmp_path_factory.mktemp(role), busybox_root)
        made.config["annotations"] = {"io.kubernetes.cri.container-type": role}
        return made

    policy = {"network": {"denied": [DENIED]}}
    (shared_node.home / "node-policy.json").write_text(json.dumps(policy))
    with closing(make(OURS, "sandbox")) as pause, closing(make(OURS, "sandbox")) as peer, \
            closing(make(getattr(request, "param"), "container")) as member:
        try:
            pause.config["hostname"] = "the-pod"
            for holder in (pause, peer):
                holder.start()
            assert not shared_node.names()
            inside, outside = Namespace(pause.state()["pid"]), Namespace(peer.state()["pid"])
            for entry in member.config["linux"]["namespaces"]:
                if name := {"network": "net", "ipc": "ipc", "uts": "uts"}.get(entry["type"]):
                    entry["path"] = f"/proc/{inside.pid}/ns/{name}"
            member.config["linux"]["resources"] = {"memory": {"limit": 64 << 20}}
            shutil.copy(BUILD / "tests/e2e/guest/udpecho", member.root / "bin")
            member.shell("ip -o address >/at-start; sleep 600")
            assert member.launch("create").wait(PATIENCE) == 0

            inside.ip(f"link add eth0 type veth peer name eth0 netns {outside.pid}",
                      f"address add {OWN}/24 dev eth0", f"address add {OWN6}/64 dev eth0 nodad",
                      "link set eth0 up")
            outside.ip(f"address add {PEER}/24 dev eth0", f"address add {DENIED}/24 dev eth0",
                       f"address add {PEER6}/64 dev eth0 nodad", "link set eth0 up")
            member.call("start").ok()
            yield Pod(member, inside, outside)
            pause.call("kill").ok()
            wait_for(lambda: not alive(inside.pid), "the pause container to exit")
        finally:
            for made in (member, pause, peer):
                made.call("delete", flags=["--force"]).ok()


def test_addresses_and_name_are_mirrored(pod: Pod) -> None:
    at_start = wait_for(lambda: pod.member.sh("cat /at-start").out, "the container to look")
    assert f"eth0    inet {OWN}/24" in at_start and f"{OWN6}/64" in at_start
    assert "198.18." not in at_start
    assert pod.member.sh("hostname").ok() == "the-pod\n"
    pod.inside.ip(f"address add {SECOND}/16 dev eth0")
    wait_for(lambda: SECOND in pod.member.sh("ip -o address").ok(), "the new address")
    pod.inside.ip(f"address del {SECOND}/16 dev eth0")
    wait_for(lambda: SECOND not in pod.member.sh("ip -o address").ok(), "it to go")


@pytest.mark.parametrize("address, source", [(PEER, OWN), (PEER6, OWN6), (OWN, OWN),
                                             ("127.0.0.1", "127.0.0.1"), ("::1", "::1")])
def test_connecting_out(pod: Pod, address: str, source: str) -> None:
    with (pod.outside if address in (PEER, PEER6) else pod.inside).server(address, 0) as server:
        port = server.getsockname()[1]
        client = pod.member.spawn("exec", pod.member.id, "nc", address, str(port))
        connection, seen = server.accept()
        with connection:
            connection.sendall(b"hello")
        assert (finish(client).ok(), seen[0]) == ("hello", source)
    assert "refused" in pod.member.sh(f"nc {address} {port}").err


def test_a_resolver_on_the_namespaces_loopback(pod: Pod) -> None:
    with pod.inside.server("127.0.0.11", 53, socket.SOCK_DGRAM) as resolver:
        client = pod.member.spawn("exec", pod.member.id, "nslookup", "-type=a", "peer.",
                                  "127.0.0.11")
        query, sender = resolver.recvfrom(512)
        resolver.sendto(query[:2] + bytes.fromhex("8180 0001 0001 0000 0000") + query[12:]
                        + bytes.fromhex("c00c 0001 0001 00000000 0004") + socket.inet_aton(PEER),
                        sender)
        assert f"Address: {PEER}" in finish(client).out


def test_listening(pod: Pod) -> None:
    (pod.member.root / "www/cgi-bin").mkdir(parents=True)
    script = pod.member.root / "www/cgi-bin/who"
    script.write_text("#!/bin/sh\necho; echo from $REMOTE_ADDR\n")
    script.chmod(0o755)
    pod.member.sh("httpd -p 80 -h /www && httpd -p 127.0.0.1:81 -h /www", "-d").ok()

    def ask(namespace: Namespace, address: str, port: int) -> str:
        with namespace.open(address) as client, suppress(ConnectionError):
            client.connect((address, port))
            client.sendall(b"GET /cgi-bin/who HTTP/1.0\r\n\r\n")
            return client.makefile().read()
        return ""

    assert "from 127.0.0.1" in wait_for(lambda: ask(pod.inside, "127.0.0.1", 81), "the server")
    assert f"from [::ffff:{PEER}]" in ask(pod.outside, OWN, 80)
    assert f"from [{PEER6}]" in ask(pod.outside, OWN6, 80)
    assert not ask(pod.outside, OWN, 81)
    assert "from" in pod.member.sh(f"wget -qO- {OWN}/cgi-bin/who").ok()

    pod.member.sh("killall httpd").ok()

    def refuses() -> bool:
        with pod.outside.open(OWN) as client:
            return client.connect_ex((OWN, 80)) != 0

    wait_for(refuses, "the port to close")


@pytest.mark.parametrize("address, port", [(OWN, 69), (OWN6, 70)])
def test_a_udp_server(pod: Pod, address: str, port: int) -> None:
    server = pod.member.spawn("exec", pod.member.id, "udpecho", str(port))
    assert read_line(server) == "ready\n"
    with pod.outside.open(address, socket.SOCK_DGRAM) as client:
        client.connect((address, port))
        client.settimeout(0.2)

        def echo() -> bytes | None:
            with suppress(OSError):
                client.send(b"ping")
                return client.recv(100)
            return None

        assert wait_for(echo, "an answer") == b"ping"


def test_the_node_policy_holds_and_flows_are_recorded(pod: Pod) -> None:
    with pod.outside.server(DENIED, 0) as server:
        result = pod.member.sh(f"timeout 2 nc {DENIED} {server.getsockname()[1]} </dev/null")
    assert ("refused" in result.err) == pod.member.ours
    if pod.member.ours:
        [denial] = wait_for(lambda: pod.member.node.records("flow.denied"), "the record")
        assert (denial["host"]["address"], denial["host"]["engine"]) == (DENIED, True)
        pod.member.node.ctl("grant", pod.member.id, "--allow", "example.com").refused("engine")
