"""Network grants, against servers in a private network."""

import base64
import json
import os
import re
import socket
import struct
import subprocess
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

from archives import BUILD, Json
from harness import MIB, Box, Node, finish, read_line, wait_for
from netlab import HOST4, OTHER4, PRIVATE4, SERVER4, SERVER6, SILENT4, Lab, LabNode, Server, echo

pytestmark = pytest.mark.root

REFUSED = "connect: ECONNREFUSED\n"
UNREACHABLE = "connect: EHOSTUNREACH\n"
MAX_FLOWS, MAX_UDP_FLOWS = 2048, 256


@pytest.fixture(scope="module")
def host(tmp_path_factory: pytest.TempPathFactory) -> Iterator[LabNode]:
    with Lab(tmp_path_factory.mktemp("lab")) as made, closing(LabNode(made)) as node:
        yield node


@pytest.fixture
def lab(host: LabNode) -> Lab:
    host.lab.reset()
    host.lab.names["example.com"] = [SERVER4]
    return host.lab


@pytest.fixture(scope="module")
def guest(host: LabNode) -> Box:
    """It has no grant between tests."""
    return host.create("guest")


@contextmanager
def allowed(box: Box, *destinations: str) -> Iterator[None]:
    for destination in destinations:
        box.node.ok("grant", box.name, "--allow", destination)
    try:
        yield
    finally:
        for destination in destinations:
            box.node.ctl("revoke", box.name, "--allow", destination)


@contextmanager
def node_network(node: Node, settings: Json) -> Iterator[None]:
    path = node.home / "node-policy.json"
    path.write_text(json.dumps({"version": 1, "network": settings}))
    path.chmod(0o600)
    try:
        yield
    finally:
        path.unlink()


def probe(box: Box, *words: object) -> str:
    return box.sh(" ".join(map(str, ["netprobe", *words]))).out


def records(node: Node, kind: str, port: int, count: int = 1) -> list[Json]:
    def found() -> list[Json] | None:
        hosts = [record["host"] for record in node.records(kind)
                 if record["host"].get("port") == port]
        return hosts if len(hosts) >= count else None

    return wait_for(found, f"{kind} records for port {port}", 30)


# Denials


def test_a_denial_is_shown_and_recorded_and_causes_no_lookup(host: LabNode, lab: Lab) -> None:
    result = host.run("for i in 4 6 4; do netprobe echo tcp$i example.com 443; done",
                      "--name", "bare")
    assert result.out == REFUSED * 3
    assert result.err.count("sandboxctl grant bare --allow example.com:443\n") == 1
    assert lab.queries == []
    denials = [record["host"] for record in host.records("flow.denied", "bare")]
    wanted: Json = {"protocol": "tcp", "name": "example.com", "port": 443, "reason": "no_grant"}
    assert denials == [{**wanted, "count": 1}, {**wanted, "count": 2}]
    assert host.records("flow", "bare") == []


@pytest.mark.parametrize("protocol, destination", [
    ("tcp4", "example.com"), ("udp4", "example.com"), ("tcp6", SERVER6), ("udp6", SERVER6)])
def test_the_command_in_a_denial_allows_it(
        guest: Box, lab: Lab, protocol: str, destination: str) -> None:
    server = lab.tcp() if "tcp" in protocol else lab.udp(
        address=SERVER6 if "6" in protocol else SERVER4)
    script = f"netprobe echo {protocol} {destination} {server.port}"
    denied = guest.sh(script)
    assert "ECONNREFUSED" in denied.out

    command = re.findall(r"sandboxctl grant .*", denied.err)[0]
    shell = ["sh", "-c", f"{BUILD.resolve()}/bin/{command}"]
    finish(guest.node.spawn(*shell)).ok()
    assert guest.sh(script).ok() == "echoed\n"
    finish(guest.node.spawn(*shell[:2], shell[2].replace(" grant ", " revoke "))).ok()


def test_a_flood_of_denials_is_counted(host: LabNode) -> None:
    result = host.run("netprobe knock tcp one.test 80 500; "
                      "for i in $(seq 100); do nc n$i.test 80; done 2>/dev/null", "--name", "flood")
    denials = [record["host"] for record in host.records("flow.denied", "flood")]
    assert sum(denial["count"] for denial in denials) == 600
    assert len(denials) < 100 and "flood" in {denial["reason"] for denial in denials}
    assert result.err.count("sandboxctl grant") < 50


@pytest.mark.parametrize("grant, name, reply", [
    ("example.com", "evil-example.com", REFUSED),
    ("example.com", "example.com.evil.test", REFUSED),
    ("example.com", "EXAMPLE.com.", "echoed\n"),
    ("example.com", SERVER4, REFUSED),
    ("*.example.com", "a.b.example.com", "echoed\n"),
    ("*.example.com", "example.com", REFUSED),
    ("11.22.33.2/31", OTHER4, "echoed\n"),
    ("11.22.33.2/32", OTHER4, REFUSED),
    ("11.22.33.2/31", "example.com", REFUSED),
])
def test_what_a_grant_covers(guest: Box, lab: Lab, grant: str, name: str, reply: str) -> None:
    for known in ("evil-example.com", "example.com.evil.test", "a.b.example.com"):
        lab.names[known] = [SERVER4]
    server, other = lab.tcp(), lab.tcp()
    with allowed(guest, f"{grant}:{server.port}"):
        assert probe(guest, "echo tcp", name, server.port) == reply
        assert probe(guest, "echo tcp", name, other.port) == REFUSED
        assert probe(guest, "echo udp", name, server.port) == "recv: ECONNREFUSED\n"
    if reply == REFUSED:
        assert (lab.queries, server.reached) == ([], [])


@pytest.mark.parametrize("address", [
    PRIVATE4, f"::ffff:{PRIVATE4}", "64:ff9b::a63:2", "2002:a63:2::1", "127.0.0.1", HOST4])
def test_a_name_that_leads_inward_is_refused(guest: Box, lab: Lab, address: str) -> None:
    lab.names["inward.test"] = [address]
    server = lab.tcp()
    own = lab.tcp(port=server.port, side=lab.client)
    with allowed(guest, f"inward.test:{server.port}"):
        result = guest.sh(f"netprobe echo tcp inward.test {server.port}")
    assert result.out == REFUSED and f"denied inward.test:{server.port} at " in result.err
    assert server.reached == own.reached == []
    assert records(guest.node, "flow.end", server.port)[-1]["reason"] == "denied"


def test_a_private_address_needs_its_own_grant_for_as_long_as_the_flow_lasts(
        guest: Box, lab: Lab) -> None:
    lab.names["inward.test"] = [PRIVATE4]
    port = lab.tcp().port
    with allowed(guest, f"inward.test:{port}"):
        assert f"--allow {PRIVATE4}:{port}" in guest.sh(f"nc inward.test {port}").err
        with allowed(guest, f"{PRIVATE4}:{port}"):
            held = guest.start(f"netprobe hold tcp inward.test {port}")
            assert read_line(held) == "open\n"
        assert finish(held).out == "recv: ECONNRESET\n"


def test_the_granted_name_is_dialled_whatever_the_guest_takes_it_for(guest: Box, lab: Lab) -> None:
    server = lab.tcp()
    with allowed(guest, f"example.com:{server.port}"):
        result = guest.sh(f"cp /etc/hosts /tmp; echo {OTHER4} example.com >>/etc/hosts; "
                          f"netprobe echo tcp example.com {server.port}; cp /tmp/hosts /etc; "
                          f"netprobe echo tcp example.com {server.port}")
    assert (result.out, server.reached) == (REFUSED + "echoed\n", [SERVER4])


# Flows


@pytest.mark.parametrize("inside", ["4", "6"])
@pytest.mark.parametrize("outside", [SERVER4, SERVER6])
def test_tcp_carries_data_and_each_end(guest: Box, lab: Lab, inside: str, outside: str) -> None:
    def answer_at_the_end(connection: socket.socket) -> None:
        connection.sendall(connection.makefile("rb").read()[::-1] + b"!")

    lab.names["example.com"] = [outside]
    port, data = lab.tcp(answer_at_the_end).port, os.urandom(3 * MIB)
    with allowed(guest, f"example.com:{port}"):
        result = guest.sh(f"netprobe talk tcp{inside} example.com {port}", "-i", input=data)
        end = records(guest.node, "flow.end", port)[-1]
    assert result.stdout == data[::-1] + b"!"
    begin = records(guest.node, "flow", port)[-1]
    assert begin == {"protocol": "tcp", "name": "example.com", "port": port, "flow": end["flow"]}
    assert (end["address"], end["sent"], end["received"], end["reason"]) == (
        outside, len(data), len(data) + 1, "closed")


@pytest.mark.parametrize("protocol, address", [("udp4", SERVER4), ("udp6", SERVER6)])
def test_udp_keeps_datagrams_whole(guest: Box, lab: Lab, protocol: str, address: str) -> None:
    lab.names["example.com"] = [address]
    port = lab.udp(address=address).port
    with allowed(guest, f"example.com:{port}/udp"):
        for size in (0, 1, 1201, 65000):
            assert probe(guest, "echo", protocol, "example.com", port, size) == "echoed\n"
    ends = records(guest.node, "flow.end", port, 4)
    assert [end["received"] for end in ends[-4:]] == [0, 1, 1201, 65000]


def test_a_failed_dial_fails_the_connect(guest: Box, lab: Lab) -> None:
    with allowed(guest, "example.com:7", "example.com:7/udp", "missing.test:7"):
        assert probe(guest, "echo tcp example.com 7") == REFUSED
        assert probe(guest, "echo udp example.com 7") == "recv: ECONNREFUSED\n"
        assert probe(guest, "echo tcp4 missing.test 7") == UNREACHABLE
        assert probe(guest, "echo tcp6 missing.test 7") == UNREACHABLE
    assert set(lab.queries) == {"example.com", "missing.test"}, "the search list is not used"
    assert "cannot resolve missing.test" in records(guest.node, "flow.end", 7, 4)[-1]["error"]


@pytest.mark.parametrize("first", [SERVER4, SILENT4, PRIVATE4])
def test_the_next_address_is_tried(guest: Box, lab: Lab, first: str) -> None:
    lab.names["example.com"] = [first, "11.22.33.131"]
    lab.server.run("ip", "address", "replace", "11.22.33.131/24", "dev", "lab")
    server = lab.tcp(address="11.22.33.131")
    with allowed(guest, f"example.com:{server.port}"):
        assert probe(guest, "echo tcp example.com", server.port) == "echoed\n"


def test_a_reset_is_not_taken_for_an_end(guest: Box, lab: Lab) -> None:
    def break_off(connection: socket.socket) -> None:
        connection.sendall(connection.recv(1))
        time.sleep(0.5)
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))

    port = lab.tcp(break_off).port
    with allowed(guest, f"example.com:{port}"):
        assert probe(guest, "hold tcp example.com", port) == "open\nrecv: ECONNRESET\n"


def test_what_a_task_sends_just_before_it_exits_arrives(host: LabNode, lab: Lab) -> None:
    sizes: list[int] = []

    def note(data: bytes) -> bytes:
        sizes.append(len(data))
        return b""

    tcp, udp = lab.tcp(lambda peer: note(peer.makefile("rb").read())).port, lab.udp(note).port
    for protocol, port, size in (("tcp", tcp, 3000000), ("udp", udp, 5)):
        host.run(f"exec netprobe pour {protocol} example.com {port} {size}",
                 "--allow", f"example.com:{port}/{protocol}").ok()
        wait_for(lambda: size in sizes, f"{size} bytes", 10)


def test_a_stalled_peer_stalls_only_its_flow(guest: Box, lab: Lab) -> None:
    release = threading.Event()
    stalled, port = lab.tcp(lambda _: release.wait()), lab.tcp().port
    with allowed(guest, f"example.com:{stalled.port},{port}"):
        pouring = guest.start(f"netprobe pour tcp example.com {stalled.port} {1 << 40}")
        wait_for(lambda: stalled.reached, "the stalled flow")
        time.sleep(1)
        assert probe(guest, "echo tcp example.com", port, 10000) == "echoed\n"
        assert pouring.poll() is None
    assert finish(pouring).out == "write: ECONNRESET\n"
    release.set()
    assert records(guest.node, "flow.end", stalled.port)[-1]["sent"] < 16 * MIB


@pytest.mark.plain
def test_flows_up_to_the_cap_work(guest: Box, lab: Lab) -> None:
    port = lab.tcp().port
    with allowed(guest, f"{SERVER4}:{port}"):
        result = guest.sh(f"netprobe many tcp {SERVER4} {port} 3000")
        assert result.out == f"{MAX_FLOWS}\n"
        assert f"may have {MAX_FLOWS} at once" in result.err
        records(guest.node, "flow.end", port, MAX_FLOWS)
        assert probe(guest, "echo tcp", SERVER4, port) == "echoed\n"
    assert records(guest.node, "flow.denied", port)[-1]["reason"] == "too_many_flows"


@pytest.mark.slow
def test_a_silent_udp_flow_ends_and_its_socket_still_works(guest: Box, lab: Lab) -> None:
    port = lab.udp().port
    with allowed(guest, f"example.com:{port}/udp"):
        client = guest.start(f"netprobe talk udp example.com {port}", "-i")
        assert client.stdin
        for line, pause in ((b"one\n", 62), (b"two\n", 0)):
            client.stdin.write(line)
            assert read_line(client) == line.decode()
            time.sleep(pause)
    assert [end["reason"] for end in records(guest.node, "flow.end", port, 2)] == [
        "idle", "revoked"]
    finish(client)


def test_idle_udp_flows_make_room(guest: Box, lab: Lab) -> None:
    port = lab.udp().port
    with allowed(guest, f"example.com:{port}/udp"):
        assert probe(guest, "many udp example.com", port, MAX_UDP_FLOWS + 10) == "266\n"
        assert {end["reason"] for end in records(guest.node, "flow.end", port, 10)} == {"idle"}


def test_localhost_and_the_resolver(guest: Box, lab: Lab) -> None:
    def addresses(name: str) -> list[str]:
        return re.findall(r"Address: (\S+)", guest.sh(f"nslookup {name}").ok())

    first = addresses("one.test")
    assert len(first) == 2 and not set(first) & set(addresses("two.test"))
    guest.sh("netprobe noise udp 198.18.0.2 53 2000").ok()
    assert sorted(addresses("ONE.test")) == sorted(first)
    assert guest.sh("ping -c1 -W1 one.test").status == 1
    assert guest.sh("netprobe serve tcp 0.0.0.0 443 | { read _; netprobe echo tcp localhost 443; "
                    "netprobe echo tcp one.test 443; killall netprobe; }"
                    ).out == "echoed\n" + REFUSED
    assert lab.queries == []


# Revocation


def test_a_flow_lasts_as_long_as_some_grant_covers_it(guest: Box, lab: Lab) -> None:
    lab.names["a.example.com"] = [SERVER4]
    peers: list[socket.socket] = []
    release = threading.Event()

    def keep(connection: socket.socket) -> None:
        peers.append(connection)
        connection.sendall(connection.recv(1))
        release.wait()

    port = lab.tcp(keep).port
    with allowed(guest, f"*.example.com:{port}"):
        with allowed(guest, f"a.example.com:{port}"):
            held = guest.start(f"netprobe hold tcp a.example.com {port}")
            assert read_line(held) == "open\n"
        with pytest.raises(BlockingIOError):
            peers[0].recv(1, socket.MSG_DONTWAIT)
    with pytest.raises(ConnectionResetError):
        peers[0].recv(1, socket.MSG_DONTWAIT)
    release.set()
    assert finish(held).out == "recv: ECONNRESET\n"
    assert probe(guest, "echo tcp a.example.com", port) == REFUSED
    assert records(guest.node, "flow.end", port)[-1]["reason"] == "revoked"
    story = f"a.example.com:{port} at {SERVER4}, 1 B sent, 1 B received: revoked"
    assert story in guest.node.ok("audit", "show", guest.name)


def test_revocation_ends_a_pending_flow(guest: Box) -> None:
    with allowed(guest, f"{SILENT4}:81"):
        pending = guest.start(f"netprobe echo tcp {SILENT4} 81")
        records(guest.node, "flow", 81)
    assert finish(pending).out == REFUSED
    assert records(guest.node, "flow.end", 81)[-1]["reason"] == "revoked"


def test_expiry_ends_a_flow(guest: Box, lab: Lab) -> None:
    port = lab.udp().port
    guest.node.ok("grant", guest.name, "--allow", f"example.com:{port}/udp", "--for", "3s")
    assert probe(guest, "hold udp example.com", port) == "open\nrecv: ECONNREFUSED\n"
    assert records(guest.node, "flow.end", port)[-1]["reason"] == "expired"


# Published ports


@pytest.mark.parametrize("protocol, address, port",
                         [("tcp4", "127.0.0.1", 80), ("tcp6", "::1", 82)])
def test_publish(guest: Box, lab: Lab, protocol: str, address: str, port: int) -> None:
    shown = guest.node.ctl("grant", guest.name, "--publish", str(port))
    host_port = int(re.findall(r"127\.0\.0\.1:(\d+)", shown.ok() + shown.err)[0])
    with pytest.raises(ConnectionResetError), lab.client.connect("127.0.0.1", host_port) as early:
        early.recv(1)

    server = guest.start(f"netprobe serve {protocol} {address} {port}")
    assert read_line(server) == "listening\n"
    with pytest.raises(ConnectionRefusedError):
        lab.server.connect(HOST4, host_port)
    with lab.client.connect("127.0.0.1", host_port) as client:
        client.sendall(b"hello")
        client.shutdown(socket.SHUT_WR)
        assert client.makefile("rb").read() == b"hello"
    with lab.client.connect("127.0.0.1", host_port) as client:
        client.sendall(b"x")
        assert client.recv(1) == b"x"
        guest.node.ok("revoke", guest.name, "--publish", str(port))
        with pytest.raises(ConnectionResetError):
            client.recv(1)
    with pytest.raises(ConnectionRefusedError):
        lab.client.connect("127.0.0.1", host_port)
    server.kill()
    assert [each["host_port"] for each in records(guest.node, "inbound", port)] == [host_port] * 3
    assert [end["reason"] for end in records(guest.node, "flow.end", port, 3)] == [
        "guest_refused", "closed", "revoked"]


def test_run_says_what_it_published_or_why_it_could_not(host: LabNode, lab: Lab) -> None:
    assert re.search(r"127\.0\.0\.1:[1-9]\d+", host.run("true", "--publish", "80").err)
    taken = lab.tcp(address="127.0.0.1", side=lab.client).port
    host.run("true", "--publish", f"{taken}:80").refused("already in use", "--publish 80")


# The node's proxy


def serve_proxy(lab: Lab, requests: list[str], replies: dict[str, bytes]) -> Server:
    """It answers as `replies` says for the name, and then is itself the echo server."""
    def serve(connection: socket.socket) -> None:
        requests.append(connection.recv(4096).decode())
        connection.sendall(replies[requests[-1].split()[1].split(":")[0]])
        echo(connection)

    return lab.tcp(serve, PRIVATE4)


def test_the_upstream_proxy(host: LabNode, lab: Lab) -> None:
    token = base64.b64encode(b"me:hunter2!").decode()
    requests: list[str] = []
    proxy = serve_proxy(lab, requests, {
        "far.test": b"HTTP/1.1 200 OK\r\nVia: lab\r\n\r\nearly\n",
        "closed.test": f"HTTP/1.1 407 {token} hunter2\r\n\r\n".encode(),
        "endless.test": b"HTTP/1.1 200 OK\r\n" + b"Via: lab\r\n" * 10000})
    lab.names.update({"near.test": [SERVER4], "inward.test": [PRIVATE4]})
    near = lab.tcp()
    settings = {"url": f"http://me:hunter2!@{PRIVATE4}:{proxy.port}", "bypass": ["near.test"]}
    with node_network(host, {"proxy": settings}):
        result = host.run(
            "echo late | netprobe talk tcp far.test 83; for name in closed endless inward; "
            f"do netprobe echo tcp $name.test 83; done; netprobe echo tcp near.test {near.port}; "
            "netprobe echo udp far.test 83",
            "--allow", f"*.test:83,{near.port}", "--allow", "far.test:83/udp")
    assert result.out == (
        f"early\nlate\n{REFUSED}{UNREACHABLE}{REFUSED}echoed\nrecv: ECONNREFUSED\n")
    assert len(requests) == 3 and requests[0] == (
        "CONNECT far.test:83 HTTP/1.1\r\nHost: far.test:83\r\n"
        f"Proxy-Authorization: Basic {token}\r\n\r\n")
    ends = {end["name"]: end for end in records(host, "flow.end", 83, 5)}
    assert "407" in ends["closed.test"]["error"] and ends["closed.test"]["proxy"] == PRIVATE4
    assert "longer than 4096" in ends["endless.test"]["error"]
    assert not re.search(f"hunter2|{token}", host.log.read_text() + result.err)


# The sandbox's CA


def test_a_new_certificate_replaces_the_old_in_each_bundle(guest: Box) -> None:
    guest.sh("cat >/bin/trustprobe; chmod +x /bin/trustprobe", "-i",
             input=(BUILD / "tests/e2e/guest/trustprobe").read_bytes()).ok()

    def lines(path: str) -> list[str]:
        return guest.sh(f"grep -v '^#' {path}").ok().split()

    system = "/etc/ssl/certs/ca-certificates.crt"
    guest.sh("trustprobe one").ok()
    assert lines(system) == lines("/dev/sandboxd-bundle.pem") == ["one"]

    guest.sh(f"sed -i '1i before' {system}; echo after >>{system}; "
             f"ln -s {system} /etc/ssl/cert.pem; echo other >/etc/ssl/ca-bundle.pem; "
             "trustprobe two; test -L /etc/ssl/cert.pem").ok()
    assert lines(system) == lines("/dev/sandboxd-bundle.pem") == ["before", "after", "two"]
    assert lines("/etc/ssl/ca-bundle.pem") == ["other", "two"]
    assert lines("/dev/sandboxd-ca.pem") == ["two"]


# A guest that does not keep to the protocol


def test_malformed_requests(build_copy: Path, lab: Lab) -> None:
    assemble = Path(__file__).parents[2] / "images/guest/assemble"
    subprocess.run([assemble, BUILD / "tests/e2e/guest/rogue-init", build_copy / "lib/sandboxd"],
                   check=True)
    port = lab.tcp().port
    with closing(LabNode(lab, build_copy)) as node:
        result = node.run(f"for port in $(seq 9) {port}; do netprobe echo tcp example.com $port; "
                          "done", "--allow", "*:1-65535")
        assert result.out == REFUSED * 9 + "echoed\n"
        assert set(lab.queries) == {"example.com"} and len(node.records("flow")) == 1
        denials = [record["host"] for record in node.records("flow.denied")]
        assert {denial["reason"] for denial in denials} == {"bad_host"}
        assert sum(denial["count"] for denial in denials) == 9

        for spoiled, words in ((20, "a malformed frame"), (21, "not free"), (22, "not free")):
            node.run(f"nc example.com {spoiled}", "--allow", "*:1-65535").refused(words)


def test_no_lookup_outlives_its_flow(guest: Box, lab: Lab) -> None:
    shim = guest.inspect()["shim_pid"]
    children = Path(f"/proc/{shim}/task/{shim}/children")
    before = children.read_text()
    lab.unanswered.add("slow.test")
    port = lab.tcp().port
    with allowed(guest, f"slow.test:{port}", f"example.com:{port}"):
        pending = guest.start(f"netprobe echo tcp slow.test {port}")
        wait_for(lambda: "slow.test" in lab.queries, "the lookup")
        assert children.read_text() != before
        assert probe(guest, "echo tcp example.com", port) == "echoed\n"
    assert children.read_text() == before
    assert finish(pending).out == REFUSED
