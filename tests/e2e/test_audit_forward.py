"""Forwarding of the audit log, to listeners that the tests make."""

import json
import os
import re
import socket
import ssl
import subprocess
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from auditing import add_records, configure, save
from harness import PATIENCE, Node, finish, wait_for


class Collector(HTTPServer):
    status = 204
    taken = b""
    refusals = 0
    token: str | None = None

    def has(self, seq: int) -> bool:
        lines = self.taken.splitlines()
        return bool(lines) and b'"kind":"head"' in lines[-1] and json.loads(lines[-1])["seq"] == seq


class Handler(BaseHTTPRequestHandler):
    server: Collector

    def do_POST(self) -> None:
        body, status = self.rfile.read(int(self.headers["Content-Length"])), self.server.status
        self.server.token = self.headers["Authorization"]
        if status == 204:
            self.server.taken += body
        else:
            self.server.refusals += 1
        self.send_response(status)
        self.end_headers()


@contextmanager
def collecting(tls: ssl.SSLContext | None = None) -> Iterator[Collector]:
    with Collector(("127.0.0.1", 0), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        try:
            yield server
        finally:
            server.shutdown()


def test_collector_misses_nothing_while_it_is_away(node: Node, tmp_path: Path) -> None:
    add_records(node, "exec", host={"text": "x" * 5000})
    with collecting() as collector:
        url = f"http://127.0.0.1:{collector.server_port}/logs"
        configure(node, rotate_size="4K", max_size="4K", min_age="0s", forward=[{"url": url}])
        collector.status = 503
        add_records(node, *["exec"] * 4, host={"text": "x" * 300_000})
        wait_for(lambda: "status 503" in node.ctl("audit", "verify").err, "the failure to show")
        node.ok("shutdown")
        assert node.log.exists() and url in (node.home / "daemon.log").read_text()

        node.names()
        seen = collector.refusals
        wait_for(lambda: collector.refusals > seen, "another failure")
        collector.status = 204
        wait_for(lambda: collector.has(5), "the collector to catch up")
        node.ctl("run", "--memory", "900G", "busybox", "true").refused()
        wait_for(lambda: not node.log.exists() and collector.has(7), "retention to go on")

        key = save(node, tmp_path / "key", "key")
        assert "7 records," in node.ok("audit", "verify", "--key", key, "-", input=collector.taken)
        [target] = node.api("GET", "/v1/audit/forwarding")[1]["targets"]
        assert target["delivered"] >= 5 and "error" not in target
        configure(node)


def test_heads_over_tls_with_a_token(node: Node, tmp_path: Path) -> None:
    subprocess.run("openssl req -x509 -newkey ed25519 -nodes -subj /CN=collector -keyout tls.key "
                   "-addext subjectAltName=IP:127.0.0.1 -out tls.pem",
                   shell=True, cwd=tmp_path, check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "tls.pem", tmp_path / "tls.key")
    (tmp_path / "token").write_text("hunter2\r\n")
    with collecting(tls) as collector:
        target = {"url": f"https://127.0.0.1:{collector.server_port}", "send": "heads",
                  "token_file": str(tmp_path / "token")}
        configure(node, forward=[target])
        add_records(node, "exec")
        node.ok("shutdown")
        assert collector.token is None and "certificate" in (node.home / "daemon.log").read_text()

        configure(node, forward=[{**target, "ca_file": str(tmp_path / "tls.pem")}])
        add_records(node, "exec")
        configure(node)
    assert collector.token == "Bearer hunter2" and b'"prev"' not in collector.taken
    (tmp_path / "head").write_bytes(collector.taken.splitlines()[-1])
    assert collector.has(2) and node.ok("audit", "verify", "--head", tmp_path / "head")


def test_silent_collector_delays_nothing(node: Node) -> None:
    with socket.create_server(("127.0.0.1", 0)) as silent, collecting() as collector:
        configure(node, forward=[{"url": f"http://127.0.0.1:{port}"}
                                 for port in (silent.getsockname()[1], collector.server_port)])
        node.names()
        silent.settimeout(PATIENCE)
        with silent.accept()[0]:
            node.ctl("run", "--memory", "900G", "busybox", "true").refused("memory")
            wait_for(lambda: collector.has(1), "the other target")
            assert "curl" not in Path(f"/proc/{node.daemon_pid()}/maps").read_text()
        silent.close()
        configure(node)


@pytest.mark.parametrize("family", ["unix", "udp"])
def test_syslog_datagrams(node: Node, family: str) -> None:
    add_records(node, "mount.write", host={"path": "/a\n<0>forged"})
    add_records(node, "exec", host={"text": "x" * 9000})
    local = family == "unix"
    with socket.socket(socket.AF_UNIX if local else socket.AF_INET, socket.SOCK_DGRAM) as listener:
        listener.bind(str(node.scratch / "log") if local else ("127.0.0.1", 0))
        listener.settimeout(PATIENCE)
        address = listener.getsockname()
        configure(node, forward=[
            {"url": f"unix://{address}" if local else f"udp://127.0.0.1:{address[1]}"}])
        node.names()
        configure(node)
        header = (r"<86>\w{3} [ \d]\d [\d:]{8} sandboxd: " if local
                  else r"<86>1 \S+ \S+ sandboxd - (?:mount.write|exec|head) - ")
        small, large, head = (json.loads(re.sub(f"^{header}", "", listener.recv(65536).decode()))
                              for _ in range(3))
    records = node.records()
    del records[1]["host"], records[1]["happened"]
    assert [small, large] == [records[0], {**records[1], "abridged": True}]
    assert head["hash"] == large["hash"]


@pytest.mark.skipif(not os.path.exists("/usr/sbin/rsyslogd"), reason="needs rsyslog")
def test_what_rsyslog_stores_verifies(node: Node, tmp_path: Path) -> None:
    stored, port = tmp_path / "stored", tmp_path / "port"
    (tmp_path / "conf").write_text(f"""
        module(load="imtcp")
        input(type="imtcp" address="127.0.0.1" port="0" listenPortFileName="{port}")
        template(name="bare" type="string" string="%msg%\\n")
        if $app-name == "sandboxd" and $syslogfacility-text == "authpriv" then
            action(type="omfile" file="{stored}" template="bare")""")
    server = node.spawn("/usr/sbin/rsyslogd", "-n", "-iNONE", "-f", tmp_path / "conf")

    def text_of(path: Path) -> str:
        with suppress(FileNotFoundError):
            return path.read_text()
        return ""

    add_records(node, *["mount.write"] * 300, host={"path": "/caf\u00e9\n\x1b"})
    number = wait_for(lambda: text_of(port), "rsyslog to listen")
    configure(node, forward=[{"url": f"tcp://127.0.0.1:{number}"}])
    key = save(node, tmp_path / "key", "key")
    configure(node)
    wait_for(lambda: '"head"' in text_of(stored), "rsyslog to store the head")
    server.terminate()
    finish(server)
    assert "300 records," in node.ok("audit", "verify", "--key", key, stored)
