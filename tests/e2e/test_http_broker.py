"""The HTTP broker alone: these tests play the shim, the guest and the server."""

import base64
import gzip
import hashlib
import os
import queue
import shutil
import socket
import ssl
import subprocess
import threading
import time
from collections.abc import Iterator
from contextlib import closing
from http.client import HTTPResponse, IncompleteRead
from pathlib import Path

import httplab
import pytest
from httplab import ALLOW, REDACT, REFUSE, Authority, Message, Request, Shim, Site

pytestmark = pytest.mark.root

HOST = "api.test"
VALUE, MARK = "sk-live-0123456789abcdef", "placeholder-for-the-key-of-another-length"
BEARER = f"Authorization: Bearer {MARK}"
UPGRADE = ("Connection: Upgrade", "Upgrade: websocket")
MIB = 1 << 20


@pytest.fixture(scope="module")
def authority(tmp_path_factory: pytest.TempPathFactory) -> Authority:
    return Authority(tmp_path_factory.mktemp("http") / "ca")


@pytest.fixture
def site(authority: Authority) -> Site:
    return Site(authority.server(HOST))


@pytest.fixture
def shim(site: Site, authority: Authority) -> Iterator[Shim]:
    with closing(Shim(site, [authority.pem])) as made:
        made.secret(0, MARK, VALUE)
        yield made


def head(*headers: str, line: str = "GET /", host: str = HOST) -> bytes:
    return "\r\n".join([f"{line} HTTP/1.1", f"Host: {host}", *headers, "", ""]).encode()


def receive(guest: socket.socket, method: str = "GET") -> HTTPResponse:
    reply = HTTPResponse(guest, method=method)
    reply.begin()
    return reply


def fetch(guest: socket.socket, *headers: str, line: str = "GET /") -> HTTPResponse:
    guest.sendall(head(*headers, line=line))
    return receive(guest, line.split()[0])


def rest(guest: socket.socket) -> bytes:
    return guest.makefile("rb").read()


def read_head(guest: socket.socket) -> bytes:
    text = b""
    while not text.endswith(b"\r\n\r\n"):
        text += guest.recv(1) or pytest.fail(f"ended after {text!r}")
    return text


def basic(credentials: str) -> str:
    return "Basic " + base64.b64encode(credentials.encode()).decode()


def without_secrets(shim: Shim) -> None:
    shim.judge = lambda ask: Message(ALLOW)


# The jail and TLS

def test_is_jailed_before_it_is_ready(shim: Shim) -> None:
    proc = Path(f"/proc/{shim.process.pid}")
    assert shim.status("Uid") == str(httplab.JAIL_UID)
    assert (shim.status("Seccomp"), int(shim.status("CapEff"), 16)) == ("2", 0)
    assert os.listdir(proc / "root") == []
    assert not (proc / "ns/net").samefile("/proc/self/ns/net")
    core = next(line for line in (proc / "limits").read_text().splitlines() if "core" in line)
    assert int(core.split()[4]) <= 1


def test_each_broker_has_its_own_authority(shim: Shim, site: Site) -> None:
    assert shim.tls(HOST).selected_alpn_protocol() == "http/1.1"
    assert b"PRIVATE" not in shim.hello.text
    with closing(Shim(site, [])) as other, pytest.raises(ssl.SSLCertVerificationError):
        other.trust().wrap_socket(shim.plain(HOST, 443), server_hostname=HOST)


@pytest.mark.parametrize("name", ["11.22.33.2", "2a0b:5b0::2", "a" * 60 + "." + "b" * 60 + ".test"])
def test_certifies_addresses_and_long_names(shim: Shim, name: str) -> None:
    certificate = shim.tls(name).getpeercert()
    assert certificate and len(certificate["subjectAltName"]) == 1


@pytest.mark.skipif(not shutil.which("node"), reason="needs Node")
def test_node_accepts_the_certificate(shim: Shim, tmp_path: Path) -> None:
    (tmp_path / "ca.pem").write_bytes(shim.hello.text)
    program = f"""require('https').get('https://{HOST}/', {{defaultPort: 443,
        createConnection: () => require('tls').connect({{servername: '{HOST}',
            socket: new (require('net').Socket)({{fd: 0}})}})}},
        reply => reply.pipe(process.stdout))"""
    shown = subprocess.check_output(
        ["node", "-e", program], stdin=shim.plain(HOST, 443).fileno(), timeout=60,
        env={**os.environ, "NODE_EXTRA_CA_CERTS": str(tmp_path / "ca.pem")})
    assert shown.startswith(b"GET / HTTP/1.1")


def test_an_unreadable_authority_is_named(site: Site, tmp_path: Path) -> None:
    with closing(Shim(site, [tmp_path / "absent.pem"])) as shim:
        assert shim.hello.kind == httplab.FAILED and b"absent.pem" in shim.hello.text


@pytest.mark.parametrize("trusted, name, why", [
    (False, HOST, b"unable to get local issuer"), (True, "other.test", b"subject name")])
def test_an_unverified_server_gets_nothing(shim: Shim, site: Site, authority: Authority,
                                           tmp_path: Path, trusted: bool, name: str,
                                           why: bytes) -> None:
    site.context = (authority if trusted else Authority(tmp_path / "stranger")).server(name)
    reply = fetch(shim.tls(HOST), BEARER)
    assert reply.status == 502 and why in reply.read()
    assert site.seen == []


# Putting secrets in

def test_the_server_sees_the_secret_and_the_guest_does_not(shim: Shim, site: Site) -> None:
    body = fetch(shim.tls(HOST), BEARER, f"X-Key: <{MARK}>", line=f"GET /a?k={MARK}").read()
    assert site.seen[0].headers["Authorization"] == f"Bearer {VALUE}"
    assert site.seen[0].headers["X-Key"] == f"<{VALUE}>"
    assert site.seen[0].line == f"GET /a?k={MARK} HTTP/1.1"
    assert BEARER.encode() in body and VALUE.encode() not in body
    ask = shim.asked[0]
    assert (ask.word, ask.text, ask.secrets, ask.flags) == (b"GET", b"/a", 1, httplab.OVER_TLS)


@pytest.mark.parametrize("user", ["", "a", "ab"])
def test_basic_credentials(shim: Shim, site: Site, user: str) -> None:
    guest, sent, real = shim.tls(HOST), basic(f"{user}:{MARK}"), basic(f"{user}:{VALUE}")
    assert sent.encode() in fetch(guest, f"Authorization: {sent}").read()
    assert site.seen[0].headers["Authorization"] == real

    site.handler = lambda request: request.reply(real.encode())
    later = fetch(guest).read()
    assert MARK.encode() in later and real[12:-6].encode() not in later


def test_only_the_secrets_that_the_shim_allows(shim: Shim, site: Site) -> None:
    shim.secret(63, "second-placeholder", "second-value")
    shim.judge = lambda ask: Message(ALLOW, secrets=1 << 63, flags=REDACT)
    fetch(shim.tls(HOST), f"X-Keys: {MARK} second-placeholder").read()
    assert shim.asked[0].secrets == 1 << 63 | 1
    assert site.seen[0].headers["X-Keys"] == f"{MARK} second-value"


def test_never_over_plain_http_even_if_the_shim_allows_it(shim: Shim, site: Site) -> None:
    assert fetch(shim.plain(HOST), BEARER).status == 200
    assert (shim.asked[0].secrets, shim.asked[0].flags) == (1, 0)
    assert site.seen[0].headers["Authorization"] == f"Bearer {MARK}"


@pytest.mark.parametrize("host, target, status", [
    ("API.Test.:443", "/", 200), (HOST, f"https://{HOST}?q", 200),
    ("other.test", "/", 421), (f"{HOST}.evil.test", "/", 421), (f"{HOST}:444", "/", 421),
    (f"evil-{HOST}", "/", 421), (HOST, "https://other.test/", 421),
    (HOST, f"https://{HOST}@other.test/", 421), (HOST, f"http://{HOST}/", 400)])
def test_another_name_is_refused(shim: Shim, site: Site, host: str, target: str,
                                 status: int) -> None:
    guest = shim.tls(HOST)
    guest.sendall(head(BEARER, line=f"GET {target}", host=host))
    assert receive(guest).status == status
    assert [seen.headers["Host"] for seen in site.seen] == ([HOST] if status == 200 else [])
    if status == 421:
        assert shim.misnamed.get(timeout=30) == 1


def test_another_name_in_the_handshake_is_refused(shim: Shim) -> None:
    with pytest.raises(ssl.SSLError, match="(?i)unrecognized.name"):
        shim.tls(HOST, sni="other.test")
    assert shim.misnamed.get(timeout=30) == 1


def test_a_redirect_is_passed_on(shim: Shim, site: Site) -> None:
    site.handler = lambda request: request.reply(
        b"", f"Location: https://other.test/?key={VALUE}", status="302 Found")
    reply = fetch(shim.tls(HOST), BEARER)
    assert (reply.status, reply.headers["Location"]) == (302, f"https://other.test/?key={MARK}")
    assert (len(site.seen), shim.dials) == (1, 1)


def test_rotation_and_revocation_on_an_open_connection(shim: Shim, site: Site) -> None:
    site.handler = lambda request: request.reply(f"{VALUE} rotated-value".encode())
    guest = shim.tls(HOST)
    assert fetch(guest, BEARER).read().decode() == f"{MARK} rotated-value"
    for value in ("rotated-value", ""):
        shim.secret(0, MARK, value)
        fetch(shim.plain(HOST)).read()  # which the broker opens only after it has the value
        assert fetch(guest, BEARER).read().decode() == f"{MARK} {MARK}"
    assert [seen.headers["Authorization"] for seen in site.seen[::2]] == [
        f"Bearer {value}" for value in (VALUE, "rotated-value", MARK)]


def test_a_denied_upload_gets_the_shims_words(shim: Shim) -> None:
    shim.judge = lambda ask: Message(REFUSE, number=403, text=b"grant it: --allow x")
    guest = shim.tls(HOST)
    guest.sendall(head(f"Content-Length: {4 * MIB}", line="PUT /") + bytes(4 * MIB))
    reply = receive(guest)
    assert (reply.status, reply.read()) == (403, b"sandboxd: grant it: --allow x\n")
    assert shim.dials == 0


@pytest.mark.parametrize("sent, judged, flags", [
    ("/v1/../admin//%61", "/admin/a", 0), ("/v1/%2e%2e/admin", "/admin", 0),
    ("/@scope%2fname", "/@scope%2fname", httplab.ODD_PATH)])
def test_what_is_sent_is_what_was_judged(shim: Shim, site: Site, sent: str, judged: str,
                                         flags: int) -> None:
    fetch(shim.plain(HOST), line=f"DELETE {sent}?a=/../b").read()
    assert (shim.asked[0].text.decode(), shim.asked[0].flags) == (judged, flags)
    assert site.seen[0].line == f"DELETE {judged}?a=/../b HTTP/1.1"


# Taking secrets out

def test_redacts_the_head_and_drops_what_surrounds_it(shim: Shim, site: Site) -> None:
    def handler(request: Request) -> None:
        request.start(f"Link: {VALUE}", status="103 Early Hints")
        request.start("Transfer-Encoding: chunked", f"{VALUE}: {VALUE}", status=f"200 {VALUE}")
        request.send(f"1;x={VALUE}\r\na\r\n0\r\nLate: {VALUE}\r\n\r\n".encode())

    site.handler = handler
    guest = shim.tls(HOST)
    guest.sendall(head("Connection: close"))
    assert rest(guest).decode() == (
        f"HTTP/1.1 200 {MARK}\r\n{MARK}: {MARK}\r\nTransfer-Encoding: chunked\r\n"
        "Connection: close\r\n\r\n1\r\na\r\n0\r\n\r\n")


def test_a_stream_gives_whole_lines_at_once_and_confirms_no_guess(shim: Shim, site: Site) -> None:
    pieces: queue.Queue[str] = queue.Queue()

    def handler(request: Request) -> None:
        request.start("Transfer-Encoding: chunked")
        while piece := pieces.get():
            request.chunk(piece.encode())
        request.chunk(b"")

    site.handler = handler
    reply = fetch(shim.tls(HOST))
    right, wrong = (f"a\n{guess}" for guess in (VALUE[:9], "x" * 9))
    for piece, shown in (("data: 1\n\n", "data: 1\n\n"), (wrong, "a\n"),
                         (f"\n{right}", "xxxxxxxxx\na\n"), (f"{VALUE[9:]}\ns", f"{MARK}\n"),
                         ("", "s")):
        pieces.put(piece)
        assert reply.read1().decode() == shown


def test_chunk_sizes_do_not_confirm_a_guess(shim: Shim, site: Site) -> None:
    go_on = threading.Semaphore(0)

    def handler(request: Request) -> None:
        request.start("Content-Length: 104")
        request.send(b"." * 100 + request.headers["Guess"].encode())
        go_on.acquire()
        request.send(b".")

    site.handler = handler
    sizes = set()
    for guess in (VALUE[:3], "xyz"):
        reply = fetch(shim.tls(HOST), f"Guess: {guess}")
        sizes.add(len(reply.read1()))
        go_on.release()
        assert reply.read().endswith(f"{guess}.".encode())
    assert len(sizes) == 1


@pytest.mark.parametrize("redact", [True, False])
def test_compression_and_ranges(shim: Shim, site: Site, redact: bool) -> None:
    packed = gzip.compress(f"<{VALUE}>".encode())
    site.handler = lambda request: request.reply(packed, "Content-Encoding: gzip")
    if not redact:
        without_secrets(shim)
    reply = fetch(shim.tls(HOST), "Accept-Encoding: gzip", "Range: bytes=1-")
    asked = site.seen[0].headers.get_all("Accept-Encoding"), site.seen[0].headers["Range"]
    got = reply.headers["Content-Encoding"], reply.headers["Content-Length"], reply.read()
    if redact:
        assert (asked, got) == ((["identity"], None), (None, None, f"<{MARK}>".encode()))
    else:
        assert (asked, got) == ((["gzip"], "bytes=1-"), ("gzip", str(len(packed)), packed))


def test_a_body_that_inflates_a_thousandfold(shim: Shim, site: Site) -> None:
    packed = gzip.compress(bytes(40 * MIB) + VALUE.encode())
    site.handler = lambda request: request.reply(packed, "Content-Encoding: gzip")
    assert fetch(shim.tls(HOST)).read() == bytes(40 * MIB) + MARK.encode()


@pytest.mark.parametrize("status, header", [
    ("206 Partial", "Content-Range: bytes 0-4/99"), ("200 OK", "Content-Encoding: rot13"),
    ("200 OK", "Content-Encoding: gzip, gzip"), ("200 OK", "Transfer-Encoding: gzip"),
    ("200 OK", "Folded: a\r\n b"), ("101 Switching", "Upgrade: websocket"),
    ("200 OK", "Long: " + "a" * 70000)], ids=lambda text: str(text)[:24])
def test_a_reply_that_cannot_be_searched_is_refused(shim: Shim, site: Site, status: str,
                                                    header: str) -> None:
    site.handler = lambda request: request.reply(VALUE[:5].encode(), header, status=status)
    reply = fetch(shim.tls(HOST))
    assert reply.status == 502 and VALUE[:5].encode() not in reply.read()


def test_a_reply_that_is_cut_short_shows_it(shim: Shim, site: Site) -> None:
    def handler(request: Request) -> None:
        request.start("Transfer-Encoding: chunked")
        request.chunk(f"a {VALUE[:-1]}".encode())
        request.connection.shutdown(socket.SHUT_RDWR)

    site.handler = handler
    with pytest.raises(IncompleteRead) as caught:
        fetch(shim.tls(HOST)).read()
    assert caught.value.partial == b"a"  # all but the length of a secret


@pytest.mark.parametrize("redact", [True, False])
def test_websocket(shim: Shim, site: Site, redact: bool) -> None:
    value, ours = VALUE.encode(), b"\x81\x82maskhi"
    frames = b"\x01\x05" + value[:5] + b"\x89\x18" + value + b"\x80\x13" + value[5:]
    heard = []

    def handler(request: Request) -> None:
        request.start(*UPGRADE, status="101 Switching Protocols")
        for _ in range(2):
            heard.append(b"".join(request.pieces(len(ours))))
            request.send(frames)
        request.connection.shutdown(socket.SHUT_RDWR)

    site.handler = handler
    if not redact:
        without_secrets(shim)
    guest = shim.tls(HOST)
    guest.sendall(head(*UPGRADE, "Sec-WebSocket-Extensions: permessage-deflate", BEARER))
    assert read_head(guest).startswith(b"HTTP/1.1 101 ")
    mark = bytes([len(MARK)]) + MARK.encode()
    shown = b"\x89" + mark + b"\x81" + mark if redact else frames
    stream = guest.makefile("rb")
    for _ in range(2):
        guest.sendall(ours)
        assert stream.read(len(shown)) == shown
    assert stream.read() == b"" and heard == [ours, ours]
    assert ("Sec-WebSocket-Extensions" in site.seen[0].headers) != redact
    assert (VALUE in site.seen[0].headers["Authorization"]) == redact


@pytest.mark.parametrize("status", ["200 OK", "403 No"])
def test_a_declined_upgrade_opens_no_tunnel(shim: Shim, site: Site, status: str) -> None:
    site.handler = lambda request: request.reply(b"no", status=status)
    guest = shim.tls(HOST)
    guest.sendall(head(*UPGRADE) + head(line="GET /unjudged"))
    assert rest(guest).endswith(b"\r\n2\r\nno\r\n0\r\n\r\n")
    assert [seen.line for seen in site.seen] == ["GET / HTTP/1.1"]


# HTTP itself

def test_keep_alive_with_replies_that_have_no_body(shim: Shim, site: Site) -> None:
    def handler(request: Request) -> None:
        request.start("Content-Length: 7", status=request.line.split()[1][1:] + " Fine")

    site.handler = handler
    guest = shim.tls(HOST)
    for method, status, length in (("HEAD", 200, "7"), ("GET", 204, None), ("GET", 304, "7")):
        reply = fetch(guest, line=f"{method} /{status}")
        assert (reply.status, reply.headers["Content-Length"]) == (status, length)
        assert reply.read() == b""
    site.handler = httplab.mirror
    assert fetch(guest, "Content-Length: 0", line="POST /").read().startswith(b"POST / ")
    assert (len(shim.asked), shim.dials) == (4, 1)


@pytest.mark.parametrize("headers", [["Connection: close"], []])
def test_dials_again_after_the_server_has_closed(shim: Shim, site: Site,
                                                 headers: list[str]) -> None:
    closed = threading.Semaphore(0)

    def handler(request: Request) -> None:
        request.reply(b"".join(request.body()), *headers)
        assert isinstance(request.connection, ssl.SSLSocket)
        try:
            request.connection.unwrap().recv(1)
        finally:
            closed.release()

    site.handler = handler
    guest = shim.tls(HOST)
    for _ in range(2):
        guest.sendall(head("Content-Length: 2", line="POST /") + b"hi")
        assert receive(guest).read() == b"hi"
        assert closed.acquire(timeout=30)
    assert shim.dials == 2


def test_pipelined_requests_are_each_judged(shim: Shim, site: Site) -> None:
    guest = shim.plain(HOST)
    guest.sendall(head("Transfer-Encoding: chunked", line="POST /1") +
                  f"2;x=y\r\nhi\r\n0\r\nLate: {MARK}\r\n\r\n".encode() + head(line="GET /2"))
    guest.shutdown(socket.SHUT_WR)
    text = rest(guest)
    assert text.count(b"HTTP/1.1 200") == 2 and b"Late" not in text
    assert [ask.text for ask in shim.asked] == [b"/1", b"/2"]


def test_http_1_0(shim: Shim, site: Site) -> None:
    site.handler = lambda request: request.reply(VALUE.encode())
    guest = shim.plain(HOST)
    guest.sendall(b"GET / HTTP/1.0\r\n\r\n")
    assert rest(guest).decode() == f"HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n{MARK}"


def test_hop_by_hop_headers_stay_behind(shim: Shim, site: Site) -> None:
    hop = ("Connection: X-Hop, Upgrade", "X-Hop: 1", "Keep-Alive: 5", "Upgrade: h2c")
    site.handler = lambda request: request.reply(b"", *hop, "Alt-Svc: h3", "Kept: a", "Kept: b")
    reply = fetch(shim.tls(HOST), *hop, "TE: gzip", f"Proxy-Authorization: {MARK}", "Empty:",
                  "X-Forwarded-Host: other.test", "Accept: x/y")
    assert site.seen[0].headers.items() == [
        ("Host", HOST), ("Accept-Encoding", "identity"), ("Empty", ""), ("Accept", "x/y")]
    assert reply.headers.keys() == ["Kept", "Kept", "Transfer-Encoding"]
    assert shim.asked[0].secrets == 0


def test_expect_continue(shim: Shim) -> None:
    guest = shim.tls(HOST)
    guest.sendall(head("Expect: 100-continue", "Content-Length: 2", line="PUT /"))
    assert read_head(guest) == b"HTTP/1.1 100 Continue\r\n\r\n"
    guest.sendall(b"hi")
    assert receive(guest).read().endswith(b"\nhi")


def test_a_server_may_refuse_an_upload_early(shim: Shim, site: Site) -> None:
    site.handler = lambda request: request.reply(b"too big", status="413 Large")
    reply = fetch(shim.tls(HOST), "Content-Length: 99999", line="PUT /")
    assert (reply.status, reply.read(), reply.will_close) == (413, b"too big", True)


def test_an_upload_that_is_cut_short_is_not_completed(shim: Shim, site: Site) -> None:
    events: queue.Queue[object] = queue.Queue()

    def handler(request: Request) -> None:
        try:
            for piece in request.body():
                events.put(piece)
            events.put("complete")
        except ConnectionError:
            events.put("cut")

    site.handler = handler
    guest = shim.plain(HOST)
    guest.sendall(head("Transfer-Encoding: chunked", line="PUT /") + b"1\r\na\r\n")
    assert events.get(timeout=30) == b"a"
    guest.shutdown(socket.SHUT_WR)
    assert (events.get(timeout=30), receive(guest).status) == ("cut", 400)


@pytest.mark.parametrize("chunked", [False, True])
def test_100_mib_each_way(shim: Shim, site: Site, chunked: bool) -> None:
    block, digests = os.urandom(MIB), [hashlib.sha1() for _ in range(3)]

    def handler(request: Request) -> None:
        for piece in request.body():
            digests[1].update(piece)
        request.start(f"Content-Length: {100 * MIB}")
        for _ in range(100):
            request.send(block)

    site.handler = handler
    guest = shim.tls(HOST)
    guest.sendall(head("Transfer-Encoding: chunked" if chunked else f"Content-Length: {100 * MIB}",
                       line="POST /"))
    for _ in range(100):
        guest.sendall(b"100000\r\n" + block + b"\r\n" if chunked else block)
        digests[0].update(block)
    guest.sendall(b"0\r\n\r\n" if chunked else b"")
    reply = receive(guest)
    while piece := reply.read(MIB):
        digests[2].update(piece)
    assert len({digest.digest() for digest in digests}) == 1


def bytes_until_blocked(sender: socket.socket) -> int:
    sender.settimeout(0.5)
    sent = 0
    with pytest.raises(TimeoutError):
        while sent < 100 * MIB:
            sent += sender.send(bytes(65536))
    return sent


def test_a_slow_reader_holds_back_its_sender_and_nobody_else(shim: Shim, site: Site) -> None:
    requests: queue.Queue[Request] = queue.Queue()
    over = threading.Event()

    def handler(request: Request) -> None:
        requests.put(request)
        over.wait()

    site.handler = handler
    guest = shim.tls(HOST)
    guest.sendall(head(f"Content-Length: {100 * MIB}", line="PUT /"))
    request = requests.get(timeout=30)
    assert bytes_until_blocked(guest) < 20 * MIB
    request.start(f"Content-Length: {100 * MIB}")
    assert bytes_until_blocked(request.connection) < 20 * MIB
    site.handler = httplab.mirror
    assert fetch(shim.tls(HOST)).status == 200
    over.set()


# Bad input

BAD = {
    "not HTTP": (b"SSH-2.0-x\r\n", 400),
    "HTTP/2": (b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", 400),
    "length and chunks": (head("Content-Length: 5", "Transfer-Encoding: chunked"), 400),
    "chunks and length": (head("Transfer-Encoding: chunked", "Content-Length: 5"), 400),
    "two lengths": (head("Content-Length: 1", "Content-Length: 2"), 400),
    "signed length": (head("Content-Length: +1"), 400),
    "huge length": (head(f"Content-Length: {1 << 63}"), 413),
    "another coding": (head("Transfer-Encoding: gzip, chunked"), 400),
    "blank before colon": (head("Transfer-Encoding : chunked"), 400),
    "bare CR": (head("A: b\rHost: other.test"), 400),
    "NUL": (head("A: b\0c"), 400),
    "bad chunk": (head("Transfer-Encoding: chunked") + b"zz\r\n", 400),
    "two hosts": (head("Host: other.test"), 400),
    "no host": (b"GET / HTTP/1.1\r\n\r\n", 400),
    "fragment": (head(line="GET /a#/../b"), 400),
    "override": (head("X-HTTP-Method-Override: DELETE"), 400),
    "upgrade with a body": (head(*UPGRADE, "Content-Length: 1"), 400),
    "CONNECT": (head(line="CONNECT other.test:443"), 405),
    "long path": (head(line="GET /" + "a" * 8192), 414),
    "many headers": (head(*["A: b"] * 256), 431),
    "endless header": (b"GET / HTTP/1.1\r\nA: " + b"a" * MIB, 431),
}


@pytest.mark.parametrize("name", BAD)
def test_a_bad_request_ends_its_flow_alone(shim: Shim, name: str) -> None:
    neighbour, guest = shim.plain(HOST), shim.plain(HOST)
    guest.sendall(BAD[name][0])
    assert rest(guest).startswith(b"HTTP/1.1 %d " % BAD[name][1])
    assert shim.asked == []
    largest = ["A: " + "b" * 200] * 90
    assert fetch(neighbour, *largest, line="GET /" + "a" * 8191).status == 200


def test_a_bad_handshake_ends_its_flow_alone(shim: Shim) -> None:
    guest = shim.plain(HOST, 443)
    guest.sendall(b"\x16\x03\x01\x00\x04\xff\x00\x00\x00")
    assert rest(guest)[:1] == b"\x15"
    assert fetch(shim.tls(HOST)).status == 200


def test_stalled_peers(shim: Shim, site: Site) -> None:
    silent, slow, waiting = (shim.plain(HOST, patience_ms=100) for _ in range(3))
    site.handler = lambda request: None
    waiting.sendall(head())
    slow.sendall(b"GET / HTTP/1.1\r\nA: ")
    with pytest.raises(BrokenPipeError):
        for _ in range(1000):
            slow.sendall(b"a")
            time.sleep(0.02)
    assert slow.recv(12) == b"HTTP/1.1 408"
    assert rest(silent) == b""
    assert receive(waiting).status == 504
