"""The servers that real clients talk to in the lab: git, SSH, and indexes for pip, npm and apt."""

import base64
import gzip
import hashlib
import io
import json
import os
import socket
import subprocess
import zipfile
from email.utils import formatdate
from pathlib import Path
from urllib.parse import unquote

from archives import Json, file, tarball
from harness import Word
from httplab import Request
from netlab import Lab
from roots import DEBIAN_SUITE, cached

# Unpacked rather than installed, which would start a server on this machine.
SSHD_PACKAGES = ["openssh-server", "libwrap0", "libnsl2"]
GIT_ENV = {"GIT_CONFIG_GLOBAL": "/dev/null", "GIT_CONFIG_NOSYSTEM": "1"}
# Larger than any buffer on the way, and it does not compress.
BALLAST = os.urandom(1_500_000)


def call(*argv: Word, cwd: Path | None = None, stdin: bytes = b"", **env: str) -> bytes:
    done = subprocess.run(argv, cwd=cwd, input=stdin, capture_output=True,
                          env={"PATH": os.environ["PATH"], **GIT_ENV, **env})
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout


def sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def wheel(name: str) -> bytes:
    info = f"{name}-1.0.dist-info"
    members = {f"{name}/__init__.py": b"", f"{name}/ballast": BALLAST,
               f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n".encode(),
               f"{info}/WHEEL": b"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"}
    members[f"{info}/RECORD"] = "".join(f"{m},,\n" for m in [*members, f"{info}/RECORD"]).encode()
    out = io.BytesIO()
    with zipfile.ZipFile(out, "w") as archive:
        for path, data in members.items():
            archive.writestr(path, data)
    return out.getvalue()


def deb(scratch: Path, name: str, control: str) -> bytes:
    root = scratch / name
    for path, data in (("DEBIAN/control", control.encode()), (f"opt/{name}/ballast", BALLAST)):
        (root / path).parent.mkdir(parents=True)
        (root / path).parent.chmod(0o755)
        (root / path).write_bytes(data)
    call("dpkg-deb", "-Zgzip", "--build", root)
    return root.with_suffix(".deb").read_bytes()


def unpack_sshd(scratch: Path) -> Path:
    subprocess.run(["apt-get", "download", "-qq", "-o", "APT::Sandbox::User=root", *SSHD_PACKAGES],
                   cwd=scratch, check=True)
    for package in scratch.glob("*.deb"):
        call("dpkg", "-x", package, scratch / "root")
    return scratch / "root"


class Origins:
    """A Site's handler. The hosts in `private` demand `token`, as Bearer or as a Basic password."""

    def __init__(self, folder: Path, token: str, private: list[str]) -> None:
        self.folder, self.private = folder, private
        self.credentials = [f"Bearer {token}",
                            "Basic " + base64.b64encode(f"me:{token}".encode()).decode()]
        self.documents: dict[str, tuple[str, bytes]] = {}  # type and body, by host and path
        self.repositories = folder / "git"
        self.repositories.mkdir()

    def __call__(self, request: Request) -> None:
        method, target, _ = request.line.split()
        path, _, query = target.partition("?")
        host, body = request.headers["Host"], b"".join(request.body())
        if host in self.private and request.headers["Authorization"] not in self.credentials:
            request.reply(b"", 'WWW-Authenticate: Basic realm="lab"', status="401 Unauthorized")
        elif ".git/" in path:
            self.git_backend(request, body, REQUEST_METHOD=method, PATH_INFO=path,
                             QUERY_STRING=query)
        elif path == "/echo":
            request.reply(body)
        elif host + path not in self.documents:
            request.reply(b"", status="404 Not Found")
        else:
            kind, data = self.documents[host + path]
            if kind.endswith(("json", "html")) and "gzip" in request.headers.get(
                    "Accept-Encoding", ""):
                request.reply(gzip.compress(data), f"Content-Type: {kind}",
                              "Content-Encoding: gzip")
            else:
                request.reply(data, f"Content-Type: {kind}")

    def git_backend(self, request: Request, body: bytes, **variables: str) -> None:
        for variable, header in (("CONTENT_TYPE", "Content-Type"), ("GIT_PROTOCOL", "Git-Protocol"),
                                 ("HTTP_CONTENT_ENCODING", "Content-Encoding")):
            variables[variable] = request.headers.get(header, "")
        head, _, reply = call(
            "git", "http-backend", cwd=self.folder, stdin=body, GIT_HTTP_EXPORT_ALL="1",
            GIT_PROJECT_ROOT=str(self.repositories), REMOTE_USER="me", **variables,
        ).partition(b"\r\n\r\n")
        request.start(head.decode(), "Transfer-Encoding: chunked")
        for at in range(0, len(reply), 65536):
            request.chunk(reply[at:at + 65536])
        request.chunk(b"")

    def put(self, where: str, data: bytes, kind: str = "application/octet-stream") -> None:
        self.documents[where] = kind, data

    def add_repository(self, name: str) -> Path:
        work, bare = self.folder / name, self.repositories / f"{name}.git"
        call("git", "init", "-b", "main", work)
        (work / "ballast").write_bytes(BALLAST)
        call("git", "add", ".", cwd=work)
        call("git", "-c", "user.name=lab", "-c", "user.email=lab@lab.test", "commit", "-m", "First",
             cwd=work)
        call("git", "clone", "--bare", work, bare)
        return bare

    def add_wheel(self, name: str, index: str, files: str) -> None:
        """An index as PEP 503 has it."""
        data, filename = wheel(name), f"{name}-1.0-py3-none-any.whl"
        self.put(f"{files}/packages/{filename}", data)
        link = f'<a href="https://{files}/packages/{filename}#sha256={sha256(data)}">{filename}</a>'
        self.put(f"{index}/simple/{name}/", f"<!DOCTYPE html>{link}".encode(), "text/html")

    def add_node_package(self, registry: str, escaped: str, *dependencies: str) -> None:
        """Its document is found only under `escaped`, exactly as that is written."""
        name = unquote(escaped)
        manifest: Json = {"name": name, "version": "1.0.0",
                          "dependencies": dict.fromkeys(dependencies, "^1.0.0")}
        data = gzip.compress(tarball([file("package/package.json", json.dumps(manifest).encode()),
                                      file("package/ballast", BALLAST)]), 1)
        where = f"{registry}/{name}/-/{name.rpartition('/')[2]}-1.0.0.tgz"
        self.put(where, data)
        dist = {"tarball": f"https://{where}",
                "integrity": "sha512-" + base64.b64encode(hashlib.sha512(data).digest()).decode()}
        document = {"name": name, "dist-tags": {"latest": "1.0.0"},
                    "versions": {"1.0.0": {**manifest, "dist": dist}}}
        self.put(f"{registry}/{escaped}", json.dumps(document).encode(), "application/json")

    def add_apt_archive(self, host: str, name: str) -> bytes:
        """Has `name`, which depends on two more so that apt pipelines. Gives the public key."""
        libraries, packages = [f"lib{name}1", f"lib{name}2"], ""
        for package in (name, *libraries):
            control = (f"Package: {package}\nVersion: 1.0\nArchitecture: all\n"
                       "Maintainer: Lab <lab@lab.test>\nDescription: ballast\n"
                       + (f"Depends: {', '.join(libraries)}\n" if package == name else ""))
            data, path = deb(self.folder, package, control), f"pool/{package}_1.0_all.deb"
            self.put(f"{host}/debian/{path}", data)
            packages += f"{control}Filename: {path}\nSize: {len(data)}\nSHA256: {sha256(data)}\n\n"

        suite, plain = f"{host}/debian/dists/{DEBIAN_SUITE}", packages.encode()
        release = (f"Codename: {DEBIAN_SUITE}\nDate: {formatdate(0, usegmt=True)}\n"
                   "Architectures: amd64\nComponents: main\nSHA256:\n")
        for path, data in (("main/binary-amd64/Packages", plain),
                           ("main/binary-amd64/Packages.gz", gzip.compress(plain))):
            self.put(f"{suite}/{path}", data)
            release += f" {sha256(data)} {len(data)} {path}\n"

        home = self.folder / f"{name}-keys"
        home.mkdir(0o700)
        gpg: list[Word] = ["gpg", "--homedir", home, "--batch", "--passphrase", ""]
        try:
            call(*gpg, "--faked-system-time", "20200101T000000", "--quick-generate-key", host,
                 "ed25519", "sign", "never")
            self.put(f"{suite}/InRelease", call(*gpg, "--clearsign", stdin=release.encode()))
            return call(*gpg, "--export")
        finally:
            call("gpgconf", "--homedir", home, "--kill", "gpg-agent")

    def serve_ssh(self, lab: Lab) -> tuple[bytes, bytes]:
        """Serves the repositories to git@ on port 22. Gives the user's key and the host's."""
        root = cached("sshd", " ".join(SSHD_PACKAGES), unpack_sshd)
        user, host, passwd = (self.folder / name for name in ("user", "host", "passwd"))
        for key in (user, host):
            call("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key)
        passwd.write_text(f"git:*:0:0::{self.repositories}:/usr/bin/git-shell\n"
                          "sshd:*:65534:65534::/run/sshd:/bin/false\n")
        lab.server.run("mount", "--bind", str(passwd), "/etc/passwd")
        lab.server.run("mount", "-n", "-t", "tmpfs", "-o", "mode=755", "lab", "/run")
        lab.server.run("mkdir", "-m", "755", "/run/sshd")

        # The default key exchange takes an emulated client several seconds.
        def serve(connection: socket.socket) -> None:
            subprocess.run(
                [*lab.server.prefix, "env", f"LD_LIBRARY_PATH={root}/usr/lib/x86_64-linux-gnu",
                 f"{root}/usr/sbin/sshd", "-i", "-E", f"{self.folder}/sshd.log", "-f", "/dev/null",
                 "-h", str(host), "-o", f"AuthorizedKeysFile={user}.pub", "-o", "StrictModes=no",
                 "-o", "AuthenticationMethods=publickey", "-o", "KexAlgorithms=curve25519-sha256"],
                stdin=connection.fileno(), stdout=connection.fileno())

        lab.tcp(serve, port=22)
        return user.read_bytes(), host.with_suffix(".pub").read_bytes()
