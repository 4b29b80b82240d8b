"""What the HTTP broker adds to a streamed event, a request and a download, and its memory."""

import json
import queue
import socket
import statistics
import threading
import time
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

import roots
from harness import MIB, Box
from httplab import Authority, Request, Shim, Site
from measure import Bench
from netlab import SERVER4, Lab, LabNode

EVENTS = 500
FLOWS = 200
EVENT = b"data: " + b"token " * 20 + b"\n\n"
GET = b"GET / HTTP/1.1\r\nHost: api.test\r\n\r\n"

# The guest's clock is not ours, so it acknowledges each event on a second, plain connection.
LISTENER = """
import socket, sys, urllib.request
back = socket.create_connection(("plain.test", 7))
back.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
for line in urllib.request.urlopen(f"https://{sys.argv[1]}/"):
    if line == b"\\n":
        back.send(b".")
"""


def event_ms(box: Box, lab: Lab, site: Site, name: str) -> list[float]:
    times: list[float] = []
    door = lab.bind(socket.SOCK_STREAM, "::", 7, None)
    door.listener.listen()

    def stream(request: Request) -> None:
        with door.listener.accept()[0] as back:
            request.start("Transfer-Encoding: chunked", "Content-Type: text/event-stream")
            for _ in range(EVENTS):
                start = time.monotonic()
                request.chunk(EVENT)
                back.recv(1)
                times.append(1000 * (time.monotonic() - start))
            request.chunk(b"")

    site.handler = stream
    box.sh(f"python3 - {name}", "-i", input=LISTENER.encode()).ok()
    door.close()
    return times


def curl_ms(box: Box, name: str, count: int, *flags: str) -> float:
    times = box.sh(f"curl -sS {' '.join(flags)} -o /dev/null -w '%{{time_total}}\\n' "
                   f"'https://{name}/[1-{count}]'").ok().split()
    return 1000 * statistics.median(map(float, times))


def through_a_guest(folder: Path, authority: Authority) -> None:
    site = Site(authority.server("api.test", "plain.test"))
    with Lab(folder) as lab, closing(LabNode(lab)) as node:
        lab.names.update({"api.test": [SERVER4], "plain.test": [SERVER4]})
        lab.tcp(site, port=443)
        policy = node.home / "node-policy.json"
        policy.write_text(json.dumps({"version": 1, "network": {"ca_files": [str(authority.pem)]}}))
        policy.chmod(0o600)
        node.ok("image", "import", roots.debian_tarball(), "debian")
        node.ok("create", "--name", "b", "--allow", "api.test", "--allow", "plain.test:7,443",
                "--secret", "KEY@api.test", "debian", env={"KEY": "sk-" + "0123456789" * 4})
        box = Box(node, "b")
        box.sh("cat >>$SSL_CERT_FILE", "-i", input=authority.pem.read_bytes()).ok()

        for name in ("plain.test", "api.test"):
            times = event_ms(box, lab, site, name)
            print(f"{name}: an event and its acknowledgement {statistics.median(times):.2f} ms "
                  f"(99th percentile {statistics.quantiles(times, n=100)[98]:.2f})")
            site.handler = lambda request: request.reply(b"ok")
            print(f"{name}: a request on a kept connection {curl_ms(box, name, 200):.2f} ms")
            site.handler = lambda request: request.reply(bytes(50 * MIB))
            print(f"{name}: a download {50_000 / curl_ms(box, name, 3):.0f} MiB/s")


def processor_ms(shim: Shim) -> float:
    return int(Path(f"/proc/{shim.process.pid}/schedstat").read_text().split()[0]) / 1e6


def events_alone(shim: Shim, site: Site) -> None:
    """One thread is both server and guest, so the time is the broker's and two TLS records'."""
    requests: queue.Queue[Request] = queue.Queue()
    over = threading.Event()

    def park(request: Request) -> None:
        requests.put(request)
        over.wait()

    site.handler = park
    guest = shim.tls("api.test")
    guest.sendall(GET)
    request = requests.get()
    request.start("Transfer-Encoding: chunked")
    guest.recv(4096)
    times, before = [], processor_ms(shim)
    for _ in range(EVENTS):
        start = time.monotonic()
        request.chunk(EVENT)
        assert EVENT in guest.recv(4096)
        times.append(1000 * (time.monotonic() - start))
    over.set()
    print(f"an event: {statistics.median(times):.2f} ms from server to client, "
          f"{(processor_ms(shim) - before) / EVENTS:.3f} ms of the broker's CPU")


def broker_alone(authority: Authority) -> None:
    site = Site(authority.server("api.test"))
    with closing(Shim(site, [authority.pem])) as shim:
        idle = int(shim.status("RssAnon"))
        print(f"the broker starts with {processor_ms(shim):.0f} ms of CPU, and {idle} KiB private")
        shim.secret(0, "placeholder", "sk-" + "0123456789" * 4)
        events_alone(shim, site)

        site.handler = lambda request: request.reply(b"")
        before = processor_ms(shim)
        for _ in range(FLOWS):
            guest = shim.tls("api.test", patience_ms=3_600_000)
            guest.sendall(GET)
            assert guest.recv(4096).startswith(b"HTTP/1.1 200")
        print(f"a new flow and its request: {(processor_ms(shim) - before) / FLOWS:.1f} ms of CPU, "
              f"and {(int(shim.status('RssAnon')) - idle) // FLOWS} KiB while it is open")


def run(_: Bench) -> None:
    with TemporaryDirectory() as scratch:
        made = Authority(Path(scratch, "ca"))
        broker_alone(made)
        through_a_guest(Path(scratch), made)
