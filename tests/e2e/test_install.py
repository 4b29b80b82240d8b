"""`cmake --install`, and a daemon that is handed its socket as systemd would hand it."""

import json
import os
import re
import shutil
import socket
import subprocess
import tomllib
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import pytest

from archives import BUILD
from harness import Node, Process, finish, wait_for
from installing import SOURCE, installed


@pytest.fixture(scope="module")
def prefix() -> Iterator[Path]:
    with installed(name="100% odd/sandboxd") as made:
        yield made


def hiding(*folders: Path) -> list[str | Path]:
    """Runs a command where these folders are empty."""
    return ["unshare", "--mount", "sh", "-ec", 'while [ "$1" != -- ]; do mount -t tmpfs none "$1";'
            'shift; done; shift; cd /; exec "$@"', "sh", *folders, "--"]


@pytest.mark.root
@pytest.mark.plain
def test_it_runs_with_the_checkout_out_of_sight(prefix: Path, busybox_root: Path) -> None:
    with closing(Node(prefix)) as node:
        node.ok("shutdown")
        script = '"$0" image import "$1" busybox >&2; "$0" run busybox uname -r; "$0" shutdown'
        said = finish(node.spawn(*hiding(BUILD.resolve(), SOURCE), "sh", "-ec", script,
                                 prefix / "bin/sandboxctl", busybox_root)).ok()
    assert said.endswith("-sandboxd\n")


def test_all_that_was_built_is_installed(prefix: Path) -> None:
    for folder in ("bin", "lib/sandboxd"):
        assert set(os.listdir(prefix / folder)) == set(os.listdir(BUILD / folder))
    for page in ("sandboxctl-run", "sandboxd", "sandbox-runtime"):
        shown = subprocess.run(["man", "--warnings=w", "-M", prefix / "share/man", page],
                               capture_output=True, text=True, check=True)
        assert f"{page} - " in shown.stdout and shown.stderr == ""
    manual = prefix / "share/doc/sandboxd"
    for link in re.findall(r"\]\(([^)#]+)", (manual / "README.md").read_text()):
        assert (manual / link).exists()
    for path in ("bash-completion/completions/sandboxctl", "zsh/site-functions/_sandboxctl"):
        assert "_sandboxctl()" in (prefix / "share" / path).read_text()


def test_the_engines_settings_name_the_installed_runtime() -> None:
    with installed(name='an "odd" prefix') as prefix:
        runtime = str(prefix / "bin/sandbox-runtime")
        read = {path.name: path.read_text()
                for path in (prefix / "share/doc/sandboxd/examples").iterdir()}
    assert set(read) == set(os.listdir(SOURCE / "packaging/engines"))
    assert json.loads(read["docker.json"])["runtimes"]["sandboxd"]["path"] == runtime
    for name in ("containerd.toml", "crio.conf", "podman.conf"):
        assert repr(runtime) in str(tomllib.loads(read[name]))


@pytest.mark.parametrize("folder", ["lib/systemd/system", "share/systemd/user"])
def test_systemd_finds_the_programs_that_the_units_name(prefix: Path, folder: str) -> None:
    if not shutil.which("systemd-analyze"):
        pytest.skip("needs systemd-analyze")
    said = subprocess.run(["systemd-analyze", "verify", "--man=no", "--recursive-errors=no",
                           *(prefix / folder).iterdir()], capture_output=True, text=True)
    assert said.returncode == 0 and "sandboxd" not in said.stderr, said.stderr


def activate(node: Node, listener: socket.socket) -> Process:
    return node.spawn("bash", "-c", f'LISTEN_PID=$$ LISTEN_FDS=1 exec "$0" 3<&{listener.fileno()}',
                      node.build / "bin/sandboxd", pass_fds=[listener.fileno()],
                      stderr=subprocess.STDOUT)


def test_a_socket_that_is_handed_over_is_never_replaced(node: Node) -> None:
    node.create("up")
    node.ok("shutdown")
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(node.socket))
        listener.listen()
        inode = node.socket.stat().st_ino
        finish(node.spawn(node.build / "bin/sandboxd")).refused("already runs", status=1)
        for _ in range(2):
            waiting = node.start("exec", "up", "echo", "served")
            daemon = activate(node, listener)
            assert finish(waiting).ok() == "served\n" and node.daemon_pid() == daemon.pid
            node.ok("shutdown")
            assert daemon.wait() == 0 and node.socket.stat().st_ino == inode
    # With the socket left behind and nobody on it, a client starts a daemon as ever.
    assert wait_for(node.names, "a daemon") == ["up"]


def test_a_socket_where_no_client_looks_is_refused(node: Node) -> None:
    node.ok("shutdown")
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(node.scratch / "elsewhere.sock"))
        listener.listen()
        result = finish(activate(node, listener))
    assert result.status == 1 and f"is not {node.socket}" in result.out


@pytest.mark.plain
@pytest.mark.slow
@pytest.mark.timeout(1800)
def test_from_a_clone_that_is_then_removed(busybox_root: Path, tmp_path: Path) -> None:
    if not (SOURCE / ".git").exists():
        pytest.skip("this is not a git checkout")
    clone, build = tmp_path / "clone", tmp_path / "clone/build"
    subprocess.run(["git", "clone", "-q", SOURCE.as_uri(), clone], check=True)
    for step in (["-S", ".", "-B", build, "-G", "Ninja", "-DSANDBOXD_WERROR=ON",
                  "-DCMAKE_C_FLAGS_RELWITHDEBINFO=-O2 -g1 -DNDEBUG",
                  f"-DSANDBOXD_KERNEL={BUILD.resolve()}/lib/sandboxd/vmlinux"], ["--build", build]):
        subprocess.run(["cmake", *map(str, step)], cwd=clone, check=True,
                       env={**os.environ, "CCACHE_BASEDIR": str(clone)})
    with installed(build) as made:
        shutil.rmtree(clone)
        with closing(Node(made)) as node:
            node.ok("image", "import", busybox_root, "busybox")
            assert node.run("uname -r").ok().endswith("-sandboxd\n")
