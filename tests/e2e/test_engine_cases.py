"""Through Docker and Podman: what other sandbox runtimes got wrong, and what we refuse."""

import os
import socket
import stat

import pytest

from cases import CASES, EXHAUST_MEMORY, Case, each_case, each_unrunnable
from engines import (FETCH, IDLE, IMAGE, SERVE, Container, Engine, new_name, only_sandboxd,
                     sampled_on)
from harness import Word, finish, process_status, wait_for

pytestmark = pytest.mark.root
slow = pytest.mark.slow


@each_case
def test_exec(idler: Container, case: Case) -> None:
    case.check(idler.sh(case.script, *case.flags(), input=case.stdin))


@slow
@each_case
def test_run(engine: Engine, case: Case) -> None:
    # Podman would add the user to /etc/passwd.
    flags = ["--passwd=false"] if engine.program == "podman" else []
    case.check(engine.run(case.script, *case.flags(), *flags, input=case.stdin))


@slow
def test_output_is_never_lost_at_exit(engine: Engine) -> None:
    case = CASES["output-at-exit"]
    for _ in range(20):
        case.check(engine.run(case.script))


@sampled_on("docker")
def test_unknown_user_without_a_network(engine: Engine) -> None:
    log = engine.rig.new_folder() / "log"
    log.write_text("before\n")
    log.chmod(0o666)
    script = (f"id -u; id -G; echo $HOME; echo last words >>/dev/termination-log; cd /tmp; "
              f"echo served >index.html; httpd -p 8080; {FETCH.format('localhost:8080')}")
    shown = engine.run(script, "--user=4242:4343", "--group-add=77", "--network=none",
                       f"--volume={log}:/dev/termination-log").ok()
    assert shown == "4242\n4343 77\n/\nserved\n"
    assert log.read_text() == "before\nlast words\n"


@slow
@each_unrunnable
def test_command_cannot_run(engine: Engine, command: str, status: int, words: str) -> None:
    result = finish(engine.launch("--rm", IMAGE, command))
    assert result.status == status and words in result.err.lower(), result.err


@each_unrunnable
def test_command_cannot_exec(idler: Container, command: str, status: int, words: str) -> None:
    result = idler.engine.call("exec", idler.name, command)
    assert words in (result.out + result.err).lower()
    # Docker 20.10 has one status for every exec that does not start.
    assert result.status in ((126, status) if idler.engine.program == "docker" else (status,))


def test_init_reaps_orphans(idler: Container) -> None:
    pids = idler.sh("for i in 1 2 3; do sleep 0.2 >/dev/null 2>&1 & echo $!; done").ok().split()
    assert len(pids) == 3
    # ls fails if a process ends while it lists them; the shell's glob does not.
    wait_for(lambda: not set(pids) & set(idler.sh("cd /proc && echo *").ok().split()),
             "orphans to go", 20)


def test_layer_deletions(idler: Container) -> None:
    assert sorted(idler.sh("find /layers -type f").ok().split()) == [
        "/layers/kept", "/layers/replaced/new"]


@pytest.mark.parametrize("address, port", [("0.0.0.0", 8001), ("127.0.0.1", 8002)])
def test_reached_on_the_namespaces_loopback(idler: Container, address: str, port: int) -> None:
    """This is how Kubernetes forwards a port."""
    idler.sh(f"({SERVE.format(f'{address}:{port}')}) >/dev/null 2>&1").ok()
    fetched = idler.engine.rig.call(
        "nsenter", "--net", f"--target={idler.inspect()['State']['Pid']}", "busybox", "sh", "-c",
        FETCH.format(f"127.0.0.1:{port}"))
    assert fetched.ok() == "served\n"


@sampled_on("docker")
def test_out_of_memory(engine: Engine) -> None:
    container = Container(engine, engine.ok(
        "create", "--runtime", engine.runtime, "--memory=128m", "--memory-swap=128m", IMAGE,
        "sh", "-c", f"sleep 0.2; exec {EXHAUST_MEMORY}").strip())
    # conmon leaves its notice in the working folder, and Podman 4.3 seeks it in the bundle.
    bundle = container.inspect().get("StaticDir", ".")
    engine.rig.call("env", "--chdir", bundle, engine.program, "start", container.name).ok()
    assert container.wait() == 137
    assert container.inspect()["State"]["OOMKilled"]
    engine.ok("rm", container.name)


@slow
def test_kill_is_not_out_of_memory(engine: Engine) -> None:
    with engine.detached(IDLE, "--memory=128m") as container:
        engine.ok("kill", container.name)
        assert container.wait() == 137
        assert not container.inspect()["State"]["OOMKilled"]


@only_sandboxd
@slow
def test_vmm_dies(engine: Engine) -> None:
    with engine.detached(f"echo ready; {IDLE}") as container:
        container.await_log("ready")
        id = container.inspect()["Id"]
        engine.rig.kill_vmm(id)
        assert container.wait() != 0
    wait_for(lambda: id not in engine.rig.names(), "the sandbox to go")
    assert not [left for left in engine.rig.footprint() if id in left]


def assert_refused(engine: Engine, flag: Word, *words: str) -> None:
    launches = len(engine.rig.records("launch"))
    result = engine.run("echo ran", flag)
    assert result.status != 0 and result.out == ""
    assert all(word in result.err for word in words), result.err
    assert len(engine.rig.records("launch")) == launches


@only_sandboxd
@pytest.mark.parametrize("kind", ["network", "pid", "ipc"])
def test_host_namespace_is_refused(engine: Engine, kind: str) -> None:
    assert_refused(engine, f"--{kind}=host", "namespace", "host")


@only_sandboxd
def test_host_device_is_refused(engine: Engine) -> None:
    device = f"/dev/{new_name()}"
    os.mknod(engine.rig.path(device), stat.S_IFCHR | 0o600, os.makedev(240, 0))  # no driver's
    try:
        assert_refused(engine, f"--device={device}", device, "device")
        assert_refused(engine, f"--volume={device}:/device", device)
    finally:
        engine.rig.path(device).unlink()


@only_sandboxd
def test_socket_is_refused(engine: Engine) -> None:
    path = engine.rig.new_folder() / "docker.sock"
    with socket.socket(socket.AF_UNIX) as stand_in:
        stand_in.bind(str(path))
        assert_refused(engine, f"--volume={path}:/run/docker.sock", str(path), "socket")


@only_sandboxd
@pytest.mark.parametrize("top", ["/etc", "/var/lib"])
def test_system_folder_is_refused(engine: Engine, top: str) -> None:
    folder = f"{top}/{new_name()}/private/keys"
    engine.rig.write(f"{folder}/key", "secret")
    assert_refused(engine, f"--volume={folder}:/host:ro", folder, "system folder")


@only_sandboxd
def test_own_state_is_refused(engine: Engine) -> None:
    assert_refused(engine, f"--volume={engine.rig.home}:/host:ro", "sandboxd's own")


MOUNT = "mkdir /mnt && mount -t tmpfs none /mnt && echo mounted"


def test_no_power_by_default(idler: Container) -> None:
    assert idler.sh(MOUNT).out == ""


@slow
def test_added_capability(engine: Engine) -> None:
    assert engine.run(MOUNT, "--cap-add=SYS_ADMIN").ok() == "mounted\n"


@sampled_on("docker")
def test_privileged(engine: Engine) -> None:
    """Under runc it reaches the rig's devices, which is what must not happen under us."""
    held = int(process_status("self")["CapBnd"], 16)
    if (engine.program, engine.runtime) == ("docker", "runc") and held & (held + 1):
        pytest.skip("Docker asks runc for every capability, and root lacks one here")
    device = f"/dev/{new_name()}"
    os.mknod(engine.rig.path(device), stat.S_IFCHR | 0o600, os.makedev(240, 0))
    try:
        shown = engine.run(f"{MOUNT}; ls {device}; cat /proc/sys/kernel/random/boot_id",
                           "--privileged").ok().split()
    finally:
        engine.rig.path(device).unlink()
    host = engine.rig.path("/proc/sys/kernel/random/boot_id").read_text().strip()
    assert shown[0] == "mounted"
    assert (device in shown, host in shown) == (engine.runtime == "runc",) * 2


@slow
@only_sandboxd
def test_privileged_changes_only_its_own_kernel_and_grants(engine: Engine) -> None:
    folder, setting = engine.rig.new_folder(), "/proc/sys/net/ipv4/tcp_fin_timeout"
    with engine.detached(IDLE, "--privileged", f"--volume={folder}:/data:ro") as container:
        assert container.sh(f"echo 17 >{setting}; cat {setting}").ok() == "17\n"
        outside = engine.rig.call("nsenter", "--net", "--target",
                                  str(container.inspect()["State"]["Pid"]), "cat", setting)
        assert outside.ok() != "17\n"
        assert container.sh("mount -o remount,rw /data; touch /data/new").status != 0
    assert not list(folder.iterdir())
