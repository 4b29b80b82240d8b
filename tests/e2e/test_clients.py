"""Unmodified clients in one Debian guest, against real servers, by the broker and by plain grants.

The lab's resolver answers the presets' public names with the lab's own server. The lab's CA and
archive keys are in the image, in place of the public ones. No proxy or CA setting is given to the
guest, but for Node on a plain grant: its roots are compiled in.
"""

import io
import json
import os
import re
import shlex
import shutil
import subprocess
import tarfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest

from archives import file, folder
from harness import Box, Result
from httplab import Authority, Site
from netlab import SERVER4, Lab, LabNode
from origins import BALLAST, Origins, call, sha256
from roots import DEBIAN_SUITE

pytestmark = pytest.mark.root

TOKEN = "token-" + os.urandom(16).hex()
PRIVATE = ["api.github.com", "registry.npmjs.org", "git.test", "wheels.test", "debs.test"]
PUBLIC = ["github.com", "raw.githubusercontent.com", "pypi.org", "files.pythonhosted.org",
          "registry.yarnpkg.com", "deb.debian.org", "ungranted.test"]
GRANTS = ["pypi", "npm", "apt", "github", "git.test:22,443", "wheels.test", "debs.test"]
ROOTS = "./etc/ssl/certs/ca-certificates.crt"
NODE_ROOTS = ("-e", "NODE_EXTRA_CA_CERTS=/etc/lab-ca.pem")
DIGEST = sha256(BALLAST)
PATIENCE = 600  # seconds; emulated on a busy machine, npm takes minutes


def find_node() -> tuple[Path, Path] | None:
    """This machine's node and npm, if they can be copied: Debian's are hundreds of packages."""
    node, npm = shutil.which("node"), shutil.which("npm")
    if not node or not npm:
        return None
    needs = subprocess.run(["ldd", node], capture_output=True, text=True).stdout
    package = Path(npm).resolve().parents[1]
    if re.search("libnode|libuv", needs) or not (package / "node_modules").is_dir():
        return None
    return Path(node).resolve(), package


NODE = find_node()
slow = pytest.mark.slow
needs_node = pytest.mark.skipif(not NODE, reason="needs nodejs.org's build of node and npm on PATH")


def make_image(path: Path, debian: Path, authority: Authority, files: dict[str, bytes]) -> Path:
    with tarfile.open(debian) as base:
        roots = base.extractfile(ROOTS)
        assert roots
        ca = authority.pem.read_bytes()
        files = {**files, ROOTS: roots.read() + ca, "etc/lab-ca.pem": ca}
    with tarfile.open(shutil.copy(debian, path), "a") as image:
        image.addfile(folder("root/.ssh", 0o700)[0])
        for name, data in files.items():
            image.addfile(file(name, data, mode=0o600 if ".ssh" in name else 0o644)[0],
                          io.BytesIO(data))
        if NODE:
            image.add(NODE[0], "usr/local/bin/node")
            # A top-level npmrc would hold this machine's settings.
            image.add(NODE[1], "usr/local/lib/node_modules/npm",
                      filter=lambda member: None if member.name.endswith("/npm/npmrc") else member)
            link = tarfile.TarInfo("usr/local/bin/npm")
            link.type, link.linkname = tarfile.SYMTYPE, "../lib/node_modules/npm/bin/npm-cli.js"
            image.addfile(link)
    return path


@dataclass
class World:
    lab: Lab
    origins: Origins
    site: Site
    box: Box

    def sh(self, script: str, *flags: str) -> Result:
        """In a folder of its own. The first command that fails ends it."""
        process = self.box.start(f'set -e; cd "$(mktemp -d)"\n{script}', *flags)
        stdout, stderr = process.communicate(timeout=PATIENCE)
        return Result(process.returncode, stdout, stderr)

    @contextmanager
    def reaching(self, *destinations: str, brokered: bool) -> Iterator[None]:
        """Checks by the audit log that flows went meanwhile to just these, and by this path."""
        before = len(self.box.node.records())
        self.site.seen.clear()
        yield
        records = self.box.node.records()[before:]
        flows = [record["host"] for record in records if record["kind"] == "flow"]
        assert {(f"{flow['name']}:{flow['port']}", flow.get("brokered", False))
                for flow in flows} == {(each, brokered) for each in destinations}
        assert any(record["kind"] == "http" and record["host"].get("secrets") == ["TOKEN"]
                   for record in records) == brokered
        # A denial's repeats are recorded up to 10 s after it, so one test's can show in the next.
        assert {record["host"].get("name") for record in records
                if record["kind"].endswith(".denied")} <= {"ungranted.test"}

    def requests(self) -> list[str]:
        return [request.line.removesuffix(" HTTP/1.1") for request in self.site.seen]


@pytest.fixture(scope="module")
def world(tmp_path_factory: pytest.TempPathFactory, debian_tarball: Path) -> Iterator[World]:
    scratch = tmp_path_factory.mktemp("clients")
    authority, origins = Authority(scratch / "ca"), Origins(scratch, TOKEN, PRIVATE)
    site = Site(authority.server(*PRIVATE, *PUBLIC))
    site.handler = origins
    with Lab(scratch) as lab, closing(LabNode(lab)) as node:
        lab.names.update({name: [SERVER4] for name in PRIVATE + PUBLIC})
        for port in (80, 443):
            lab.tcp(site, port=port)
        user_key, host_key = origins.serve_ssh(lab)
        image = make_image(scratch / "image.tar", debian_tarball, authority, {
            "root/.ssh/id_ed25519": user_key,
            "root/.ssh/known_hosts": b"github.com,git.test " + host_key,
            "root/.gitconfig": b"[user]\nname = Me\nemail = me@lab.test\n",
            "etc/apt/trusted.gpg.d/public.gpg": origins.add_apt_archive("deb.debian.org", "public"),
            "etc/apt/trusted.gpg.d/private.gpg": origins.add_apt_archive("debs.test", "private")})
        node.ok("image", "import", image, "debian")
        image.unlink()

        policy = node.home / "node-policy.json"
        policy.write_text(json.dumps({"version": 1, "network": {"ca_files": [str(authority.pem)]}}))
        policy.chmod(0o600)
        node.ok("create", "--name", "agent", "--memory", "1G",
                *(f"--allow={grant}" for grant in GRANTS),
                *(f"--secret=TOKEN@{host}" for host in PRIVATE), "debian", env={"TOKEN": TOKEN})
        yield World(lab, origins, site, Box(node, "agent"))


def digests(output: str) -> list[str]:
    return re.findall(r"^([0-9a-f]{64})  ", output, re.M)


def test_the_guest_has_no_token_and_no_proxy_and_the_servers_demand_one(world: World) -> None:
    environment = world.sh("env").ok()
    assert re.search("^TOKEN=sandboxd-secret-[0-9a-f]{32}$", environment, re.M)
    assert TOKEN not in environment and "proxy" not in environment.lower()
    assert world.sh("curl -sS -u me:wrong -w %{http_code} https://git.test/echo").ok() == "401"


# Each downloads $URL/ballast, posts it to $URL/echo, and prints the reply.
PYTHON = """
import os, sys, urllib.request as web
def fetch(path, data=None):
    headers = {"Authorization": "Bearer " + os.environ["TOKEN"]}
    return web.urlopen(web.Request(os.environ["URL"] + path, data, headers)).read()
sys.stdout.buffer.write(fetch("/echo", fetch("/ballast")))
"""
JAVASCRIPT = """
const { URL, TOKEN } = process.env, headers = { Authorization: `Bearer ${TOKEN}` };
const body = await (await fetch(`${URL}/ballast`, { headers })).arrayBuffer();
require("https").request(`${URL}/echo`, { method: "POST", headers },
                         reply => reply.pipe(process.stdout)).end(Buffer.from(body));
"""
FETCHERS = {
    "curl": 'get() { curl -fsS -H "Authorization: Bearer $TOKEN" "$@"; }\n'
            "get -O $URL/ballast; get --data-binary @ballast $URL/echo",
    "python": f"python3 -c {shlex.quote(PYTHON)}",
    "node": "node -e " + shlex.quote(f"(async () => {{ {JAVASCRIPT} }})()"),
}


@pytest.mark.parametrize("host", [
    pytest.param("api.github.com", id="brokered"),
    pytest.param("raw.githubusercontent.com", id="preset", marks=slow)])
@pytest.mark.parametrize("client", [
    "curl", pytest.param("python", marks=slow), pytest.param("node", marks=needs_node)])
def test_download_and_upload(world: World, client: str, host: str) -> None:
    world.origins.put(f"{host}/ballast", BALLAST)
    roots = NODE_ROOTS if client == "node" and host in PUBLIC else ()
    with world.reaching(f"{host}:443", brokered=host in PRIVATE):
        result = world.sh(FETCHERS[client], "-e", f"URL=https://{host}", *roots)
        result.ok()
    assert sha256(result.stdout) == DIGEST
    assert world.requests() == ["GET /ballast", "POST /echo"]


@pytest.mark.parametrize("remote, destination, brokered", [
    pytest.param("https://me:$TOKEN@git.test/", "git.test:443", True, id="https-brokered"),
    pytest.param("https://github.com/", "github.com:443", False, id="https-preset", marks=slow),
    pytest.param("git@github.com:", "github.com:22", False, id="ssh-preset"),
    pytest.param("git@git.test:", "git.test:22", False, id="ssh-beside-a-secret", marks=slow)])
def test_git_clones_and_pushes(world: World, remote: str, destination: str, brokered: bool) -> None:
    name = destination.replace(":", "-")
    bare = world.origins.add_repository(name)
    with world.reaching(destination, brokered=brokered):
        # Over http.postBuffer, 1 MiB, git sends a probe and then a chunked body.
        shown = world.sh(f"""git clone -q {remote}{name}.git .; sha256sum ballast
                             head -c 1200000 /dev/urandom >new; sha256sum new
                             git add new; git commit -qm Second; git push -q""").ok()
    assert digests(shown) == [DIGEST, sha256(call("git", "show", "main:new", cwd=bare))]


def pip_install(options: str = "") -> str:
    return f"pip install --target . {options} demo; sha256sum demo/ballast"


@slow
def test_pip_by_the_broker(world: World) -> None:
    world.origins.add_wheel("demo", "wheels.test", "wheels.test")
    with world.reaching("wheels.test:443", brokered=True):
        shown = world.sh(pip_install("-i https://me:$TOKEN@wheels.test/simple")).ok()
    assert digests(shown) == [DIGEST]


def test_pip_by_its_preset(world: World) -> None:
    world.origins.add_wheel("demo", "pypi.org", "files.pythonhosted.org")
    with world.reaching("pypi.org:443", "files.pythonhosted.org:443", brokered=False):
        assert digests(world.sh(pip_install()).ok()) == [DIGEST]


def test_an_install_from_elsewhere_is_refused_with_a_command_that_works(world: World) -> None:
    world.origins.add_wheel("demo", "ungranted.test", "ungranted.test")
    # It would wait for longer than the test does, so only a refusal can end it.
    denied = world.sh(pip_install("--retries 1 --timeout 3600 -i https://ungranted.test/simple"))
    assert denied.status == 1 and "Connection refused" in denied.err
    assert "ungranted.test" not in world.lab.queries
    [command] = re.findall("sandboxctl: denied ungranted.test:443: .*\n"
                           "  to allow it: sandboxctl (.*)\n", denied.err)
    assert command == "grant agent --allow ungranted.test:443"

    world.box.node.ok(*command.split())
    with world.reaching("ungranted.test:443", brokered=False):
        assert ".whl" in world.sh("curl -fsS https://ungranted.test/simple/demo/").ok()


@slow
@needs_node
@pytest.mark.parametrize("registry, npmrc, flags", [
    pytest.param("registry.npmjs.org", "//registry.npmjs.org/:_authToken=${TOKEN}", (),
                 id="brokered"),
    pytest.param("registry.yarnpkg.com", "registry=https://registry.yarnpkg.com", NODE_ROOTS,
                 id="plain")])
def test_npm(world: World, registry: str, npmrc: str, flags: tuple[str, ...]) -> None:
    world.origins.add_node_package(registry, "@lab%2fscoped", "bare")
    world.origins.add_node_package(registry, "bare")
    with world.reaching(f"{registry}:443", brokered=registry in PRIVATE):
        shown = world.sh(f"""export HOME=$PWD; echo '{npmrc}' >.npmrc; mkdir app; cd app
                             npm install @lab/scoped
                             cd node_modules; sha256sum @lab/scoped/ballast bare/ballast""",
                         *flags).ok()
    assert digests(shown) == [DIGEST] * 2
    assert {"GET /@lab%2fscoped", "GET /bare/-/bare-1.0.0.tgz"} <= set(world.requests())


@pytest.mark.parametrize("name, archive, destination", [
    pytest.param("private", "https://debs.test", "debs.test:443", id="brokered", marks=slow),
    pytest.param("public", "http://deb.debian.org", "deb.debian.org:80", id="preset", marks=slow)])
def test_apt(world: World, name: str, archive: str, destination: str) -> None:
    with world.reaching(destination, brokered=name == "private"):
        shown = world.sh(f"""echo deb {archive}/debian {DEBIAN_SUITE} main >/etc/apt/sources.list
                             echo machine debs.test login me password $TOKEN >/etc/apt/auth.conf
                             apt-get update --error-on=any; apt-get install -y {name}
                             sha256sum /opt/*{name}*/ballast""").ok()
    assert digests(shown) == [DIGEST] * 3
    fetched = [line for line in world.requests() if line.endswith(".deb")]
    assert len(fetched) == 3, "apt had to try again"
