"""`image build`: what a spec makes, and that it makes the same bytes every time."""

import gzip
import os
import signal
import stat
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path

import pytest

from archives import Json, Layout, digest, file, folder, hardlink, oci_layout, symlink, tarball
from harness import NOBODY, Node, finish, wait_for
from netlab import SERVER4, Lab, LabNode
from registries import Mock, isolate
from specs import build, digest_of, files_of, names_in, set_policy, write_spec

EPOCH = 315532800 * 10**9
TEXT = {"files": [{"text": "x", "target": "/x"}]}


@pytest.fixture
def builder(shared_node: Node) -> Iterator[Node]:
    yield isolate(shared_node)
    (shared_node.home / "node-policy.json").unlink(missing_ok=True)
    shared_node.ctl("image", "rm", "app")
    assert not [name for name in names_in(shared_node) if "held" in name]
    assert not list(shared_node.home.glob("downloads/*")) and not shared_node.names()


@pytest.fixture
def base(builder: Node) -> Json:
    return {"base": digest_of(builder, "busybox")}


@pytest.fixture
def server() -> Iterator[Mock]:
    with Mock() as mock:
        yield mock


def make_project(top: Path, umask: int) -> Path:
    for name, mode in ("src/main.py", 0o666), ("src/bin/run", 0o777), ("src/.git/HEAD", 0o666):
        (top / name).parent.mkdir(0o777 & ~umask, parents=True, exist_ok=True)
        (top / name).write_text(name)
        (top / name).chmod(mode & ~umask)
    (top / "src/link").symlink_to("main.py")
    return top


def test_files_downloads_and_settings(builder: Node, server: Mock, tmp_path: Path) -> None:
    layout = oci_layout(tmp_path / "base", [tarball([
        folder("usr/bin"), symlink("bin", "usr/bin"), folder("tmp", 0o1777), file("old", b"old")])],
        {"Env": ["A=1", "B=2"], "Cmd": ["sh"], "User": "7"})
    archive = gzip.compress(tarball([folder("."), folder("bin"), file("bin/t", b"t", uid=5),
                                     hardlink("h", "bin/t")]))
    build(builder, make_project(tmp_path, 0o022), {
        "base": builder.json("image", "import", "--json", layout, "base")["digest"],
        "downloads": [{**server.add(b"tool"), "target": "/bin/tool", "mode": "4755"},
                      {**server.add(archive), "target": "/", "extract": True}],
        "files": [{"source": "src", "target": "/tmp", "owner": "10:20", "exclude": [".git/"]},
                  {"source": "src/bin/run", "target": "/bin/"},
                  {"text": "new\n", "target": "/old", "mode": "0600"}],
        "env": {"B": "3", "C": ""}, "entrypoint": ["tool"], "workdir": "/tmp"}).ok()

    files = files_of(builder)
    assert {path: (node.mode & 0o7777, node.uid, node.data) for path, node in files.items()} == {
        "usr": (0o755, 0, b""), "usr/bin": (0o755, 0, b""), "bin": (0o777, 0, b"usr/bin"),
        "usr/bin/tool": (0o4755, 0, b"tool"), "usr/bin/t": (0o644, 5, b"t"), "h": (0o644, 5, b"t"),
        "usr/bin/run": (0o755, 0, b"src/bin/run"), "old": (0o600, 0, b"new\n"),
        "tmp": (0o1777, 0, b""), "tmp/main.py": (0o644, 10, b"src/main.py"),
        "tmp/link": (0o777, 10, b"main.py"), "tmp/bin": (0o755, 10, b""),
        "tmp/bin/run": (0o755, 10, b"src/bin/run")}
    assert (files["tmp/main.py"].gid, files["tmp/main.py"].mtime_ns) == (20, EPOCH)
    assert builder.json("image", "inspect", "app")["config"] == {
        "Entrypoint": ["tool"], "Env": ["A=1", "B=3", "C="], "User": "7", "WorkingDir": "/tmp"}


@pytest.mark.root
def test_an_auditor_gets_the_same_digests(build_copy: Path, make_node: Callable[..., Node],
                                          busybox_root: Path) -> None:
    """Another user, folder, time, umask and locale; and the base from a registry."""
    found = []
    with Mock() as registry:
        for uid, umask, env in [(None, 0o022, {"LC_ALL": "C", "TZ": "UTC"}),
                                (NOBODY, 0o077, {"LC_ALL": "C.UTF-8", "TZ": "Asia/Tokyo"})]:
            node = isolate(make_node(build_copy, uid))
            if not registry.tags:
                layout = Layout(node.scratch / "layout")
                root = finish(node.spawn("tar", "-cC", busybox_root, ".")).stdout
                registry.publish(layout, layout.image([root]))
            spec = write_spec(make_project(node.scratch / f"checkout-{uid}", umask), {
                "base": f"{registry.host}/busybox@{registry.tags['latest']}",
                "files": [{"source": "src", "target": "/app"}], "workdir": "/app",
                "commands": ["mkdir out && cd out && touch $(seq 50)",
                             "{ find out; hostname; umask; date -ud @$SOURCE_DATE_EPOCH; } >made"]})
            for path in [spec.parent, *spec.parent.rglob("*")]:
                os.lchown(path, uid or 0, uid or 0)
            node.ok("image", "build", spec, env=env, umask=umask)
            made = node.ok("run", "app", "cat", "made")
            assert made.endswith("build\n0022\nTue Jan  1 00:00:00 UTC 1980\n")

            digests = node.records("launch")[-1]["host"]["digests"]
            [record] = node.records("image.build")
            assert digests["build"] == record["host"]["origin"]["spec"] == digest(spec.read_bytes())
            assert digests["image"] == record["host"]["digest"] == digest_of(node, "app")
            found.append(digests)
    assert found[0] == found[1]


def test_what_commands_change_is_kept(builder: Node, base: Json, tmp_path: Path) -> None:
    lower = {f"/lower/{name}": name for name in ("gone", "dir/a", "dir/sub/b", "opaque/c", "mode")}
    result = build(builder, tmp_path, {
        **base, "user": "nobody", "env": {"WORD": "hello"}, "timestamp": 7,
        "files": [{"text": text, "target": target} for target, text in lower.items()],
        "commands": [
            """cd /lower; rm gone; mv dir moved; rm -r opaque; mkdir opaque; touch opaque/d
               chmod 4711 mode; mkdir /new; cd /new; echo $WORD $(id -u) >file; ln file hard
               ln -s /$(seq -s/ 99) link; mknod disk b 259 70000; mkfifo fifo
               chown 4000000000:70000 file; touch "$(printf 'a\\377\\nb')" $(printf %0255d 0)
               truncate -s 3M sparse; echo out; printf 'err\\33[2J\\n' >&2; sleep 999 >&- 2>&- &""",
            ["cp", "/new/file", "/new/two words"]]})
    assert result.ok().startswith("app  sha256:")
    assert all(text in result.err for text in ("[1/2] cd /lower", "out\n", "err\\x1b[2J", "[2/2]"))

    files, before = files_of(builder), files_of(builder, "busybox")
    assert {path for path in files if path.startswith("lower/")} == {
        f"lower/{name}" for name in ("moved", "moved/a", "moved/sub", "moved/sub/b", "opaque",
                                     "opaque/d", "mode")}
    assert (files["lower/moved/sub/b"].data, files["lower/mode"].mode) == (b"dir/sub/b", 0o104711)
    made = files["new/file"]
    assert (made.data, made.uid, made.gid, made.links) == (b"hello 0\n", 4000000000, 70000, 2)
    assert files["new/link"].data == "".join(f"/{i}" for i in range(1, 100)).encode()
    assert files["new/disk"].device == os.makedev(259, 70000)
    assert stat.S_ISFIFO(files["new/fifo"].mode) and files["new/sparse"].data == bytes(3 << 20)
    assert {"new/a\udcff\nb", "new/" + "0" * 255, "new/two words"} <= files.keys()
    assert {node.mtime_ns for path, node in files.items() if "new" in path} == {7 * 10**9}
    assert all(files.get(path) == before.get(path) for path in ("etc/hosts", "etc/resolv.conf"))
    layers = [{file["digest"] for file in builder.json("image", "inspect", name)["files"][1:]}
              for name in ("busybox", "app")]
    assert layers[0] < layers[1]


@pytest.mark.slow
def test_check_names_what_differs(builder: Node, base: Json, tmp_path: Path) -> None:
    result = build(builder, tmp_path, {**base, "commands": [
        "mkdir /d; cd /d; echo same >same; date >time; touch $(date +%s); ln -s $(date +%s) link"]},
        "--check", "-q")
    lines = result.out.splitlines()
    assert result.status == 1 and result.err.startswith("sandboxctl: two builds of this spec")
    assert [line.partition(": ")[2] for line in lines[:2]] == ["only in the first",
                                                               "only in the second"]
    assert lines[2:] == ["/d/link: target", "/d/time: contents"]
    assert "app" not in names_in(builder)


def test_check_passes_what_is_the_same(builder: Node, base: Json, tmp_path: Path) -> None:
    assert "the same twice" in build(builder, tmp_path, {**base, **TEXT}, "--check").ok()
    build(builder, tmp_path, base).ok()
    assert digest_of(builder, "app") == base["base"]


@pytest.mark.root
def test_commands_reach_only_what_is_granted(tmp_path: Path) -> None:
    """The download, which the host fetches, also shows that the confined fetcher can resolve."""
    with Lab(tmp_path) as lab, closing(isolate(LabNode(lab))) as node:
        lab.names.update({"granted.example": [SERVER4], "other.example": [SERVER4]})
        with lab.server.entered():
            server = Mock(address=SERVER4)
        with server:
            item = server.add(b"fetched")
            granted, other = (item["url"].replace(SERVER4, name) for name in lab.names)
            result = build(node, tmp_path, {
                "base": digest_of(node, "busybox"),
                "downloads": [{**item, "url": other, "target": "/pinned"}],
                "commands": [f"wget -qO- {granted} | cmp - /pinned", f"wget -qO- {other}"],
                "sandbox": {"allow": [f"granted.example:{server.server_port}"]}})
        assert result.status == 125 and "command 2: it ended with status 1" in result.err
        assert "denied other.example" in result.err and len(server.seen) == 2
        assert names_in(node) == ["busybox"]


@pytest.mark.parametrize("victim", ["client", pytest.param("daemon", marks=pytest.mark.slow)])
def test_a_kill_leaves_the_store_whole(builder: Node, base: Json, tmp_path: Path,
                                       victim: str) -> None:
    before = set(builder.home.glob("images/[bn]*/*"))
    client = builder.start("image", "build", write_spec(
        tmp_path, {**base, **TEXT, "commands": ["sleep 999"]}))
    assert client.stderr and b"[1/1]" in client.stderr.readline()
    os.kill(client.pid if victim == "client" else builder.daemon_pid(), signal.SIGKILL)
    assert finish(client).status != 0
    wait_for(lambda: not builder.names() and set(builder.home.glob("images/[bn]*/*")) == before,
             "the build to be undone")


@pytest.mark.slow
@pytest.mark.parametrize("spec, words", [
    ({"commands": [["ghost"]]}, "command 1: "),
    ({"commands": ["true", "false; true"]}, "command 2: it ended with status 1"),
    ({"commands": ["sleep 99"], "sandbox": {"timeout": "8s"}}, "ran out of time"),
    ({"commands": ["touch /.wh.bin"]}, "cannot hold the path /.wh.bin"),
], ids=range(4))
def test_commands_that_fail(builder: Node, base: Json, tmp_path: Path, spec: Json,
                            words: str) -> None:
    result = build(builder, tmp_path, {**base, **spec})
    assert result.status == 125 and words in result.err and "app" not in names_in(builder)


def test_bad_input_is_refused(builder: Node, base: Json, server: Mock, tmp_path: Path) -> None:
    (tmp_path / "secret").write_text("secret")
    top = tmp_path / "project"
    (top / "odd").mkdir(parents=True)
    (top / "out").symlink_to("../secret")
    os.mkfifo(top / "odd/fifo")
    good, evil = server.add(b"good"), server.add(tarball([file("../../x")]))
    cases: list[tuple[Json, str]] = [
        ({"base": "debian:12"}, "app.json: line 2: base: \"debian:12\" is not pinned"),
        ({"base": digest(b"")}, "there is no image sha256:"),
        ({"files": [{"source": "out", "target": "/a"}]}, "out of the spec's folder"),
        ({"files": [{"source": "ghost", "target": "/a"}]}, "ghost: cannot read it"),
        ({"files": [{"source": "odd", "target": "/a"}]}, "odd: fifo: it is a socket"),
        ({**base, "files": [{"text": "", "target": "/etc"}]}, "/etc is a folder"),
        ({"downloads": [{**good, "sha256": "0" * 64, "target": "/a"}]}, good["sha256"] + " and"),
        ({"downloads": [{**good, "url": server.url + "/a", "target": "/a"}]}, "does not have it"),
        ({"downloads": [{**good, "target": "/a", "extract": True}]}, "not a tar archive"),
        ({"downloads": [{**evil, "target": "/a/b", "extract": True}]}, "could leave the image"),
        ({**TEXT, "kernel": good}, "not an x86-64 vmlinux"),
    ]
    for spec, words in cases:
        build(builder, top, spec).refused(words)
    builder.ctl("image", "build", write_spec(top, TEXT), "Upper").refused("not an image name")
    set_policy(builder, quota="4K")
    build(builder, top, {"files": [{"text": "x" * 9000, "target": "/x"}]}).refused("quota")
    set_policy(builder, allowed=[])
    build(builder, top, {**base, "commands": ["true"]}).refused("does not allow the image")
