"""`image pull` from registries that want tokens, redirect, stall, lie, or sit behind a proxy."""

import base64
import gzip
import json
import os
import random
import resource
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path
from urllib.parse import parse_qs

import pytest

from archives import Json, Layout, digest, file, tarball
from harness import MIB, Node, Result, finish, process_status, wait_for
from registries import AUTH, FAR, Mock, Reply, Seen, isolate, make_certificate
from terminal import Terminal

TAR = tarball([file("noise", random.Random(1).randbytes(600_000))])
LAYER = gzip.compress(TAR, 1, mtime=0)
BLOB = digest(LAYER)


@pytest.fixture(scope="module")
def certificate(tmp_path_factory: pytest.TempPathFactory) -> Path:
    return make_certificate(tmp_path_factory.mktemp("tls"))


@pytest.fixture(scope="module")
def empty_node() -> Iterator[Node]:
    with closing(Node()) as made:
        yield isolate(made)


@pytest.fixture
def puller(empty_node: Node, certificate: Path) -> Iterator[Node]:
    empty_node.env["SSL_CERT_FILE"] = str(certificate)
    yield empty_node
    (empty_node.home / "node-policy.json").unlink(missing_ok=True)
    empty_node.ok("image", "prune", "--all")


@pytest.fixture
def layout(tmp_path: Path) -> Layout:
    return Layout(tmp_path / "layout")


@pytest.fixture
def mock(layout: Layout, certificate: Path) -> Iterator[Mock]:
    with Mock(certificate) as server:
        server.publish(layout, layout.image([TAR]))
        yield server


@pytest.fixture
def other(mock: Mock, certificate: Path) -> Iterator[Mock]:
    with Mock(certificate) as server:
        server.blobs = mock.blobs
        yield server


def pull(node: Node, mock: Mock, *flags: str | Path, host: str = "127.0.0.1", **env: str) -> Result:
    return node.ctl("image", "pull", *flags, f"{host}:{mock.server_port}/team/app", env=env)


def stored(node: Node) -> list[Path]:
    return [*node.home.glob("images/[bn]*/*"), *node.home.glob("downloads/*")]


def log_in(folder: Path, mock: Mock, **entry: str) -> tuple[str, Path]:
    (folder / "auth.json").write_text(json.dumps({"auths": {mock.host: entry}}))
    return "--auth-file", folder / "auth.json"


def demand(mock: Mock, realm: str, good: Callable[[], str] = lambda: "Bearer t") -> None:
    challenge = f'Basic realm="x", Bearer realm="{realm}",service="a b",scope="repository:*:push"'
    mock.hook = lambda seen: None if seen.headers.get("authorization") == good() else Reply(
        401, headers={"WWW-Authenticate": challenge})


def on_layer(mock: Mock, *replies: Callable[[Seen], Reply]) -> None:
    """One for each request for the layer, and then honest ones."""
    waiting = list(replies)
    mock.hook = lambda seen: waiting.pop(0)(seen) if BLOB in seen.path and waiting else None


def test_tokens(puller: Node, mock: Mock, other: Mock, tmp_path: Path) -> None:
    demand(mock, f"{other.url}/token?v=1")
    other.hook = lambda seen: Reply(body=b'{"token": "", "access_token": "t"}')
    wanted = {"service": ["a b"], "scope": ["repository:team/app:pull"]}

    pull(puller, mock).ok()
    [asked] = other.seen
    assert parse_qs(asked.path.partition("?")[2]) == {"v": ["1"], **wanted}
    assert "authorization" not in asked.headers

    pull(puller, mock, *log_in(tmp_path, mock, auth=AUTH)).ok()
    assert other.seen[-1].headers["authorization"] == f"Basic {AUTH}"
    assert not any("Basic" in seen.headers.get("authorization", "") for seen in mock.seen)

    pull(puller, mock, *log_in(tmp_path, mock, auth=AUTH, identitytoken="r&1")).ok()
    assert parse_qs(other.seen[-1].body.decode()) == {
        "grant_type": ["refresh_token"], "refresh_token": ["r&1"], "client_id": ["sandboxd"],
        **wanted}

    pull(puller, mock, *log_in(tmp_path, mock, registrytoken="t")).ok()
    assert len(other.seen) == 3


def test_a_token_that_lapses_is_renewed(puller: Node, mock: Mock, other: Mock) -> None:
    demand(mock, other.url, lambda: f"Bearer {2 if mock.asked(BLOB) else 1}")
    other.hook = lambda seen: Reply(body=json.dumps({"token": str(len(other.seen))}).encode())
    pull(puller, mock).ok()
    assert [seen.headers["authorization"] for seen in mock.asked(BLOB)] == ["Bearer 1", "Bearer 2"]


@pytest.mark.parametrize("reply, words", [
    (Reply(401), "wants credentials"),
    (Reply(body=b'{"token": "wrong"}'), "wants credentials"),
    (Reply(body=b'{"token": "t\\r\\nX-Added: 1"}'), "no valid token"),
    (Reply(body=b"<html>"), "no valid token"),
    (Reply(body=bytes(MIB + 1)), "limit of 1"),
], ids=range(5))
def test_bad_tokens(puller: Node, mock: Mock, other: Mock, reply: Reply, words: str) -> None:
    demand(mock, other.url)
    other.hook = lambda seen: reply
    pull(puller, mock).refused(words)


def test_redirects_leak_no_credentials(puller: Node, mock: Mock, other: Mock,
                                       tmp_path: Path) -> None:
    def redirect(seen: Seen) -> Reply | None:
        if seen.headers.get("authorization") != f"Basic {AUTH}":
            return Reply(401, headers={"WWW-Authenticate": "Basic realm=x"})
        if seen.path.startswith("/moved"):
            return Reply(307, headers={"Location": f"{other.url}{seen.path}?signature=hidden"})
        return Reply(302, headers={"Location": f"/moved{seen.path}"}) if BLOB in seen.path else None

    mock.hook = redirect
    login = log_in(tmp_path, mock, auth=AUTH)
    other.hook = lambda seen: Reply(401, headers={"WWW-Authenticate": f"Bearer realm={other.url}"})
    assert "hidden" not in pull(puller, mock, *login).refused("HTTP status 401")
    other.hook = lambda seen: None
    pull(puller, mock, *login).ok()
    assert ["authorization" in seen.headers for seen in other.seen] == [False, False]


def test_where_a_registry_may_not_send_us(puller: Node, mock: Mock, other: Mock,
                                          tmp_path: Path) -> None:
    with Mock() as plain:
        for host, place, words in [("127.0.0.1", plain.url, "from TLS to plain HTTP"),
                                   ("127.0.0.1", f"file://{tmp_path}", "not an HTTP URL"),
                                   (FAR, other.url, "whose address is loopback")]:
            mock.hook = lambda seen: Reply(307, headers={"Location": place})
            pull(puller, mock, host=host).refused(words)
            demand(mock, place)
            pull(puller, mock, host=host).refused(words)
        assert not plain.seen and not other.seen
    mock.hook = lambda seen: Reply(307, headers={"Location": seen.path})
    pull(puller, mock).refused("limit of 10")


def test_plain_http(puller: Node, mock: Mock) -> None:
    with Mock() as plain:
        plain.blobs, plain.tags = mock.blobs, mock.tags
        pull(puller, plain, host=FAR).refused("--plain-http")
        assert not plain.seen
        pull(puller, plain, "--plain-http", host=FAR).ok()
        pull(puller, plain, host="localhost").ok()


def test_it_waits_and_tries_again(puller: Node, mock: Mock) -> None:
    times = []

    def busy(reply: Reply) -> Callable[[Seen], Reply]:
        def answer(seen: Seen) -> Reply:
            times.append(time.monotonic())
            return reply
        return answer

    on_layer(mock, busy(Reply(429, headers={"Retry-After": "1"})), busy(Reply(503)))
    pull(puller, mock).ok()
    assert len(mock.asked(BLOB)) == 3 and times[1] - times[0] >= 1

    body = b'{"errors": [{"code": "TOOMANYREQUESTS", "message": "\\u001b[2Jslow down"}]}'
    mock.hook = lambda seen: Reply(429, body, {"Retry-After": "3600"})
    pull(puller, mock).refused("TOOMANYREQUESTS", r"\x1b[2Jslow down", "3600 s")


@pytest.mark.slow
def test_it_gives_up(puller: Node, mock: Mock) -> None:
    mock.hook = lambda seen: Reply(502)
    pull(puller, mock).refused("HTTP status 502")
    assert len(mock.seen) == 6


@pytest.mark.parametrize("second", [
    None, Reply(body=LAYER), Reply(416), Reply(206, LAYER, {"Content-Range": "bytes 0-9/10"}),
], ids=["honest", "ignores-ranges", "refuses-ranges", "wrong-range"])
def test_a_broken_connection_resumes(puller: Node, mock: Mock, second: Reply | None) -> None:
    on_layer(mock, lambda seen: Reply(body=LAYER, cut=200_000),
             lambda seen: second or mock.serve(seen))
    pull(puller, mock).ok()
    assert mock.asked(BLOB)[1].headers["range"] == "bytes=200000-"


@pytest.mark.parametrize("victim", ["client", "sandbox-pull", "sandboxd"])
def test_a_kill_leaves_the_store_whole(puller: Node, mock: Mock, victim: str) -> None:
    release = threading.Event()
    on_layer(mock, lambda seen: Reply(body=LAYER, cut=200_000, stall=release))
    client = puller.start("image", "pull", f"{mock.host}/team/app")
    part = wait_for(lambda: next((path for path in puller.home.glob(f"downloads/*/*/*/{BLOB[7:]}")
                                  if path.stat().st_size == 200_000), None), "part of the layer")
    pids = {name: pid for pid, name in puller.processes().items()} | {"client": client.pid}
    status = process_status(pids["sandbox-pull"])
    assert (status["Seccomp"], status["NoNewPrivs"], int(status["CapPrm"], 16)) == ("2", "1", 0)
    assert json.loads(puller.ok("image", "prune", "--json"))["freed"] == 0

    os.kill(pids[victim], signal.SIGKILL)
    assert finish(client).status != 0
    wait_for(lambda: "sandbox-pull" not in puller.processes().values(), "the fetcher to end")
    release.set()
    assert puller.ok("image", "ls", "-q") == ""
    if victim == "sandboxd":
        part.write_bytes(bytes(200_000))  # as a power cut may leave it
    pull(puller, mock).ok()
    assert mock.asked(BLOB)[1].headers["range"] == "bytes=200000-"
    assert not list(puller.home.glob("downloads/*"))


def test_prune_removes_an_unfinished_pull(puller: Node, mock: Mock) -> None:
    on_layer(mock, lambda seen: Reply(body=LAYER, cut=200_000),
             lambda seen: Reply(429, headers={"Retry-After": "3600"}))
    pull(puller, mock).refused("rate")
    assert puller.json("image", "prune", "--json")["freed"] > 200_000
    assert not stored(puller)


def test_layers_come_in_parallel_with_a_bar(puller: Node, mock: Mock, layout: Layout) -> None:
    layers = [tarball([file(name)]) for name in "abcd"]
    mock.publish(layout, layout.image(layers, compress=False))
    together = threading.Barrier(len(layers), timeout=30)

    def meet(seen: Seen) -> None:
        if any(digest(layer) in seen.path for layer in layers):
            time.sleep(0.15 * together.wait())

    mock.hook = meet
    with closing(Terminal()) as terminal:
        client = puller.start("image", "pull", f"{mock.host}/team/app", **terminal.attached())
        terminal.expect("downloading: [")
        finish(client).ok()
    assert not together.broken


def test_proxies(puller: Node, mock: Mock, tmp_path: Path) -> None:
    with Mock() as proxy:
        login = "Basic " + base64.b64encode(b"me:p@ss").decode()
        proxy.hook = lambda seen: (
            None if seen.headers.get("proxy-authorization") == login else Reply(407))
        pull(puller, mock, https_proxy=proxy.url).ok()
        pull(puller, mock, host=FAR, https_proxy=proxy.url, NO_PROXY=f"a.example,{FAR}").ok()
        assert not proxy.seen
        pull(puller, mock, host=FAR, https_proxy=proxy.url).refused("proxy", "407")
        pull(puller, mock, host=FAR, HTTPS_PROXY=f"http://me:p%40ss@{proxy.host}").ok()

        (tmp_path / "login").write_text("me:p@ss\n")
        (puller.home / "node-policy.json").write_text(json.dumps({"network": {
            "proxy": {"url": proxy.url, "credentials_file": str(tmp_path / "login")}}}))
        pull(puller, mock, host=FAR).ok()
        assert [seen.path for seen in proxy.seen] == [f"{FAR}:{mock.server_port}"] * 3


def blob(data: bytes) -> Callable[[Mock, Layout], None]:
    return lambda mock, layout: mock.blobs.update({BLOB: data})


def manifest(change: Callable[[Json], Json | bytes]) -> Callable[[Mock, Layout], None]:
    def apply(mock: Mock, layout: Layout) -> None:
        changed = change(json.loads(mock.blobs[mock.tags["latest"]]))
        data = changed if isinstance(changed, bytes) else json.dumps(changed).encode()
        mock.publish(layout, layout.blob("manifest.v1+json", data))
    return apply


def layer(**fields: object) -> Callable[[Mock, Layout], None]:
    return manifest(lambda old: {**old, "layers": [{**old["layers"][0], **fields}]})


def nest(mock: Mock, layout: Layout) -> None:
    top = layout.image([TAR])
    for _ in range(8):
        top = layout.index({"amd64": top})
    mock.publish(layout, top)


LIES: dict[str, Callable[[Mock, Layout], None]] = {
    "its digest is": blob(LAYER[:-1] + b"!"),
    "it is truncated": blob(LAYER[:-1]),
    "longer than the": blob(LAYER + bytes(MIB)),
    "gives no size": layer(size="1"),
    "limit of 256": layer(size=1 << 50),
    "is not a SHA-256 digest": layer(digest="sha256:../../../sandboxd.sock"),
    "does not have it": layer(digest=digest(b"foreign")),
    "the limit is 128": manifest(lambda old: {**old, "layers": old["layers"] * 129}),
    "lists 2 layers": manifest(lambda old: {**old, "layers": old["layers"] * 2}),
    "an index and an image": manifest(lambda old: {**old, "manifests": []}),
    "schema 1": manifest(lambda old: {"schemaVersion": 1, "fsLayers": []}),
    "lists no image": manifest(lambda old: {}),
    "no portal": manifest(lambda old: b"<html>Sign in</html>"),
    "limit of 4": manifest(lambda old: {**old, "padding": " " * 4 * MIB}),
    "nested deeper": nest,
    "not a container image": lambda mock, layout: mock.publish(
        layout, layout.image([TAR], rootfs=None)),
    "could leave the image": lambda mock, layout: mock.publish(
        layout, layout.image([tarball([file("../escaped")])])),
}


@pytest.mark.parametrize("words", LIES)
def test_bad_images_are_refused(puller: Node, mock: Mock, layout: Layout, words: str) -> None:
    LIES[words](mock, layout)
    pull(puller, mock).refused(words)
    assert not stored(puller)


def test_a_manifest_must_have_its_digest(puller: Node, mock: Mock) -> None:
    pinned, true = digest(b"another"), mock.blobs[mock.tags["latest"]]
    mock.hook = lambda seen: Reply(200, true, {"Docker-Content-Digest": digest(true)})
    puller.ctl("image", "pull", f"{mock.host}/a@{pinned}").refused(f"should be {pinned}")
    mock.hook = lambda seen: Reply(200, true, {"Docker-Content-Digest": pinned})
    pull(puller, mock).refused(f"should be {pinned}")


def test_the_quota_stops_a_pull_before_its_layers(puller: Node, mock: Mock) -> None:
    (puller.home / "node-policy.json").write_text('{"images": {"quota": "100K"}}')
    pull(puller, mock).refused("quota")
    assert not mock.asked(BLOB)


def test_a_full_disk_leaves_nothing(puller: Node, mock: Mock) -> None:
    daemon = puller.daemon_pid()
    limits = resource.prlimit(daemon, resource.RLIMIT_FSIZE, (300_000, resource.RLIM_INFINITY))
    try:
        pull(puller, mock).refused("cannot write")
    finally:
        resource.prlimit(daemon, resource.RLIMIT_FSIZE, limits)
    assert not stored(puller)
