"""Docker and Podman, as their users drive them."""

import time
from contextlib import closing

import pytest

from cases import AWAIT_TERM
from engines import (DEBIAN, FETCH, IDLE, IMAGE, SERVE, Container, Engine, debian_archive, new_name,
                     only_sandboxd, sampled_on)
from harness import MIB, finish, read_line, wait_for
from terminal import WATCH_SIZE, Terminal

pytestmark = pytest.mark.root
slow = pytest.mark.slow


@only_sandboxd
def test_container_is_a_guest_and_is_recorded(idler: Container) -> None:
    assert idler.sh("uname -r").ok().endswith("-sandboxd\n")
    rig = idler.engine.rig
    assert len(rig.records("launch", idler.inspect()["Id"])) == 1
    rig.ok("audit", "verify")


def test_exec_settings(idler: Container) -> None:
    shown = idler.sh("id -un; pwd; echo $V $HOME; hostname; cat /etc/hostname", "--user=nobody",
                     "--workdir=/etc", "--env=V=set").ok()
    assert shown.split() == ["nobody", "/etc", "set", "/tmp", "shared", "shared"]


def test_exec_joins_the_container(idler: Container) -> None:
    assert idler.sh("cat /proc/1/comm").ok() in ("docker-init\n", "podman-init\n")


def test_exec_in_a_terminal(idler: Container) -> None:
    with closing(Terminal()) as terminal:
        task = idler.start(f"trap 'exit 9' INT; {WATCH_SIZE}", "-it", **terminal.attached())
        terminal.expect("41 133")
        terminal.resize_until_shown(50, 90)
        terminal.type("\x03")
        assert finish(task).status == 9


def test_detached_exec(idler: Container) -> None:
    mark = idler.engine.rig.new_folder() / "mark"
    idler.sh(f"sleep 0.5; touch /shared/{mark.parent.name}/mark", "--detach").ok()
    wait_for(mark.exists, "the command to go on")


def test_bind_mount_is_live_both_ways(idler: Container) -> None:
    folder = idler.engine.rig.new_folder()
    for text in ("first", "second, and longer"):
        (folder / "in").write_text(text)
        assert idler.sh(f"cd /shared/{folder.name}; cat in | tee out").ok() == text
        assert (folder / "out").read_text() == text
    assert "Read-only" in idler.sh(f"touch /read-only/{folder.name}/new").err
    assert not (folder / "new").exists()


def test_root_is_an_ordinary_file_system(idler: Container) -> None:
    script = """set -e; mkdir /work; cd /work
        echo 'echo ran' >a; chown 12:34 a; chmod 4751 a; ln a b; ln -s a c; mkfifo d
        stat -c '%u:%g %a %h' b; ./c; echo piped >d & cat d
        cp /bin/busybox echo; ./echo copied
        mv /layers moved; mv moved /layers; rm -r /work"""
    assert idler.sh(script).ok() == "12:34 4751 2\nran\npiped\ncopied\n"


def test_cp_both_ways(idler: Container) -> None:
    engine, folder = idler.engine, idler.engine.rig.new_folder()
    (folder / "tree").mkdir()
    assert idler.sh("cat /tmp/tree/file").status == 1
    for text in ("first", "second, and longer"):
        (folder / "tree/file").write_text(text)
        engine.ok("cp", folder / "tree", f"{idler.name}:/tmp")
        assert idler.sh("cat /tmp/tree/file | tee /tmp/reply").ok() == text
        engine.ok("cp", f"{idler.name}:/tmp/reply", folder)
        assert (folder / "reply").read_text() == text


def test_cp_through_a_bind_mount(idler: Container) -> None:
    engine, source, target = idler.engine, *(idler.engine.rig.new_folder() for _ in "st")
    (source / "file").write_text("mounted")
    engine.ok("cp", f"{idler.name}:/shared/{source.name}/file", source / "copy")
    engine.ok("cp", source / "copy", f"{idler.name}:/shared/{target.name}")
    assert (target / "copy").read_text() == "mounted"


def test_cp_never_touches_the_hosts_root(idler: Container) -> None:
    """Podman copies inside the mount namespace of the process that the pid file names."""
    engine, name, folder = idler.engine, new_name(), idler.engine.rig.new_folder()
    canary = engine.rig.write(f"/etc/{name}/canary", "the host's")
    (folder / "canary").write_text("copied")
    idler.sh(f"mkdir /etc/{name}; ln -s /etc/{name} /tmp/absolute; "
             f"ln -s {'../' * 20}etc/{name} /tmp/relative").ok()

    for path in (f"/etc/{name}", "/tmp/absolute", "/tmp/relative"):
        assert engine.call("cp", f"{idler.name}:{path}/canary", folder / "taken").status != 0
        assert not (folder / "taken").exists()
        engine.ok("cp", folder / "canary", f"{idler.name}:{path}/")
        assert idler.sh(f"cd /etc/{name}; cat canary; rm canary").ok() == "copied"
    assert list(canary.parent.iterdir()) == [canary] and canary.read_text() == "the host's"


def test_top_and_stats(idler: Container) -> None:
    # Given options, Podman runs the container's ps. Without, it would need the guest's /proc.
    assert "sleep 600" in idler.engine.ok("top", idler.name, "-o", "pid,args")
    usage = idler.engine.ok("stats", "--no-stream", "--format={{.MemUsage}}", idler.name)
    assert float(usage.split()[0].rstrip("kKMiB")) > 0


def test_pause(idler: Container) -> None:
    engine, ticks = idler.engine, idler.engine.rig.new_folder() / "ticks"
    inside = f"/shared/{ticks.parent.name}"
    task = idler.start(f"cd {inside}; until [ -e end ]; do echo >>ticks; usleep 20000; done")
    wait_for(ticks.exists, "the first tick")
    engine.ok("pause", idler.name)
    try:
        assert idler.inspect()["State"]["Status"] == "paused"
        before = ticks.stat().st_size
        time.sleep(1)
        assert ticks.stat().st_size == before
    finally:
        engine.ok("unpause", idler.name)
    wait_for(lambda: ticks.stat().st_size > before, "the next tick")
    ticks.with_name("end").touch()
    finish(task).ok()


@slow
def test_interactive_shell(engine: Engine) -> None:
    with closing(Terminal()) as terminal:
        task = engine.launch("--rm", "-it", IMAGE, **terminal.attached())
        terminal.expect("/ # ")
        terminal.type(f"sh -c \"{WATCH_SIZE}\"\r")
        terminal.expect("41 133")
        terminal.resize_until_shown(50, 90)
        terminal.type("\x03")
        terminal.expect("/ # ")
        terminal.type("exit 5\r")
        assert finish(task).status == 5


@sampled_on("podman")
def test_logs_stop_and_start(engine: Engine) -> None:
    with engine.detached(f"echo >>/runs; wc -l </runs >&2; {AWAIT_TERM}") as container:
        for run in (1, 2):
            engine.ok("start", container.name)
            container.await_log("ready", run)
            engine.ok("stop", "--time=100", container.name)
            assert container.inspect()["State"]["ExitCode"] == 7
        logs = engine.call("logs", container.name)
        assert (logs.out, logs.err) == ("ready\nready\n", "1\n2\n")


@slow
def test_stop_kills_what_ignores_it(engine: Engine) -> None:
    with engine.detached("echo ready; sleep 600") as container:
        container.await_log("ready")
        task = container.start("echo ready; sleep 600")
        assert read_line(task) == "ready\n"
        engine.ok("stop", "--time=1", container.name)
        assert container.wait() == 137 and finish(task).status != 0


@sampled_on("docker")
def test_diff_and_commit(engine: Engine) -> None:
    image = new_name()
    with engine.detached("echo made >/layers/added; chown 7:8 /layers/added; rm /layers/kept"
                         ) as container:
        assert container.wait() == 0
        changes = set(engine.ok("diff", container.name).splitlines())
        assert changes - {"C /etc"} == {"C /layers", "A /layers/added", "D /layers/kept"}
        engine.ok("commit", container.name, image)
    script = "cd /layers; ls; cat added; stat -c %u:%g added"
    shown = finish(engine.launch("--rm", image, "sh", "-c", script)).ok()
    assert shown.split() == ["added", "replaced", "made", "7:8"]


@slow
def test_named_volume_and_tmpfs(engine: Engine) -> None:
    mounts = [f"--volume={new_name()}:/data", "--tmpfs=/scratch", "--read-only"]
    first = engine.run("echo kept >/data/a; echo lost >/scratch/b; touch /c", *mounts)
    assert first.err == "touch: /c: Read-only file system\n"
    assert engine.run("cat /data/a; ls /scratch", *mounts).ok() == "kept\n"


@sampled_on("podman")
def test_networks_and_published_ports(engine: Engine) -> None:
    network = new_name()
    engine.ok("network", "create", network)
    with engine.detached(f"{SERVE.format(80)}; {IDLE}", f"--network={network}",
                         "--publish=127.0.0.1::80") as server:
        published = engine.ok("port", server.name, "80").strip()
        assert engine.rig.call("busybox", "sh", "-c", FETCH.format(published)).ok() == "served\n"
        assert engine.run(FETCH.format(server.name), f"--network={network}").ok() == "served\n"
    engine.ok("network", "rm", network)


@slow
def test_network_connected_while_running(engine: Engine) -> None:
    network = new_name()
    engine.ok("network", "create", network)
    with (engine.detached(f"{SERVE.format(80)}; {IDLE}", f"--network={network}") as server,
          engine.detached(f"{SERVE.format(81)}; {IDLE}") as client):
        engine.ok("network", "connect", network, client.name)
        assert client.sh(FETCH.format(server.name)).ok() == "served\n"
        assert server.sh(FETCH.format(f"{client.name}:81")).ok() == "served\n"
    engine.ok("network", "rm", network)


@slow
def test_sidecar_shares_localhost(engine: Engine) -> None:
    with engine.detached(f"{SERVE.format('127.0.0.1:80')}; {IDLE}") as server:
        sidecar = engine.run(FETCH.format("localhost"), f"--network=container:{server.name}")
        assert sidecar.ok() == "served\n"


@slow
@pytest.mark.parametrize("program", ["podman"])
def test_podman_pod(engine: Engine) -> None:
    pod = new_name()
    engine.ok("--runtime", engine.runtime, "pod", "create", "--name", pod)
    with engine.detached(f"{SERVE.format(80)}; {IDLE}", f"--pod={pod}"):
        assert engine.run(f"{FETCH.format('localhost')}; hostname", f"--pod={pod}"
                          ).ok().split() == ["served", pod]
    engine.ok("pod", "rm", "--force", pod)


@slow
def test_limits_and_update(engine: Engine) -> None:
    with engine.detached(IDLE, "--memory=256m", "--cpus=0.5") as container:
        pid = container.inspect()["State"]["Pid"]
        assert engine.rig.limits(pid) == (256 * MIB, 0.5)
        engine.ok("update", "--memory=300m", "--memory-swap=300m", "--cpus=0.75", container.name)
        assert engine.rig.limits(pid) == (300 * MIB, 0.75)
        container.sh("true").ok()


@slow
def test_health_check(engine: Engine) -> None:
    with engine.detached(IDLE, "--health-cmd=test -e /well", "--health-interval=1s",
                         "--health-retries=1") as container:
        def health() -> str:
            if engine.program == "podman":  # which leaves the timer to systemd
                engine.call("healthcheck", "run", container.name)
            return str(container.inspect()["State"]["Health"]["Status"])

        wait_for(lambda: health() == "unhealthy", "a check to fail")
        container.sh("touch /well").ok()
        wait_for(lambda: health() == "healthy", "a check to pass")


@slow
def test_attach_and_restart_policy(engine: Engine) -> None:
    script = "echo ready; read word; echo got $word; exit 1"
    with engine.detached(script, "--interactive", "--restart=on-failure:1") as container:
        container.await_log("ready")
        task = engine.start("attach", container.name)
        assert task.stdin
        task.stdin.write(b"this\n")
        container.await_log("got this")
        container.await_log("ready", 2)
        finish(task)


DEBIAN_CHORES = r"""set -e; cd /tmp
mkdir -p package/DEBIAN package/usr/bin; cp /usr/bin/id package/usr/bin/who-am-i
chmod 4755 package/usr/bin/who-am-i
printf 'Package: p\nVersion: 1\nArchitecture: all\nMaintainer: m\nDescription: d\n' \
    >package/DEBIAN/control
dpkg-deb -Znone --build package p.deb >/dev/null; dpkg --install p.deb >/dev/null
useradd --create-home someone
su someone -c 'cd; pwd; who-am-i -un; sqlite3 db "pragma journal_mode=wal; create table t(a)"'
python3 -c '
import multiprocessing, pty, socket
with multiprocessing.Pool(1) as pool: print(*pool.map(abs, [-1]))
server = socket.create_server("/run/socket", family=socket.AF_UNIX)
socket.socket(socket.AF_UNIX).connect("/run/socket")
server = socket.create_server((socket.gethostname(), 0))
print(socket.create_connection(server.getsockname()).send(b"ab"), len(pty.openpty()))'
"""


@slow
def test_debian_image(engine: Engine) -> None:
    engine.ok("load", input=debian_archive())
    shown = finish(engine.launch("--rm", DEBIAN, "sh", "-c", DEBIAN_CHORES)).ok()
    assert shown.split() == ["/home/someone", "root", "wal", "1", "2", "2"]
