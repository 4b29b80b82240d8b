"""A task's streams, process, terminal and ceilings, through `sandboxctl run` and `exec`."""

import os
import signal
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import pytest

from archives import file, folder, oci_layout, opaque, symlink, tarball, whiteout
from cases import AWAIT_TERM, CASES, EXHAUST_MEMORY, Case, each_case, each_unrunnable
from harness import MIB, Box, Node, find_cgroups, finish, read_line, wait_for
from terminal import WATCH_SIZE, Terminal


@pytest.fixture
def terminal() -> Iterator[Terminal]:
    with closing(Terminal()) as opened:
        yield opened


def shell_layer() -> bytes:
    return tarball([folder("bin"), file("bin/busybox", Path("/bin/busybox").read_bytes(),
                                        mode=0o755), symlink("bin/sh", "busybox")])


@each_case
@pytest.mark.both
def test_run(shared_node: Node, case: Case) -> None:
    case.check(shared_node.run(case.script, *case.flags(), input=case.stdin))


@each_case
def test_exec(box: Box, case: Case) -> None:
    case.check(box.sh(case.script, *case.flags(), input=case.stdin))


@pytest.mark.plain
@pytest.mark.parametrize("verb", ["exec", pytest.param("run", marks=pytest.mark.slow)])
def test_output_is_whole_every_time(box: Box, verb: str) -> None:
    case = CASES["output-at-exit"]
    for _ in range(20):
        case.check(box.sh(case.script) if verb == "exec" else box.node.run(case.script))


@each_unrunnable
def test_command_cannot_run(box: Box, command: str, status: int, words: str) -> None:
    for start in (("run", "busybox"), ("exec", box.name)):
        assert words in box.node.ctl(*start, command).refused(command, status=status).lower()


def test_task_is_pid_one_on_a_kernel_of_its_own(shared_node: Node) -> None:
    pid, release, boot, network_cards = shared_node.run(
        "echo $$; uname -r; cat /proc/sys/kernel/random/boot_id; echo "
        "$(ls /sys/class/net/*/device 2>/dev/null | wc -l)").ok().splitlines()
    assert (pid, network_cards) == ("1", "0")
    assert release.startswith("6.12.")
    assert boot != Path("/proc/sys/kernel/random/boot_id").read_text().strip()


def test_nothing_reaches_the_next_task(shared_node: Node) -> None:
    for _ in range(2):
        shared_node.run("test ! -e /mark && test -e /etc/group && touch /mark && rm /etc/group"
                        ).ok()


def test_input_needs_asking_for(box: Box) -> None:
    assert box.sh("wc -c", input=b"unwanted").ok() == "0\n"


def test_environment_user_and_folder(box: Box) -> None:
    script = 'echo "$GIVEN|$PASSED|$KEPT_BACK|$HOME|$(id -u):$(id -g)|$PWD"'
    flags = ("-e", "GIVEN=a b=c", "-e", "PASSED", "-u", "nobody", "-w", "/etc")
    env = {"PASSED": "passed", "KEPT_BACK": "secret"}
    for result in (box.sh(script, *flags, env=env), box.node.run(script, *flags, env=env)):
        assert result.ok() == "a b=c|passed||/tmp|65534:65534|/etc\n"


def test_unknown_user_or_folder(box: Box) -> None:
    box.sh("true", "-u", "ghost").refused("ghost", "/etc/passwd")
    box.sh("true", "-u", "root:ghosts").refused("ghosts", "/etc/group")
    box.sh("true", "-w", "/etc/passwd").refused("/etc/passwd")


def test_death_by_signal(box: Box) -> None:
    assert box.sh("kill -SEGV $$").status == 128 + signal.SIGSEGV


def test_stop_signal(shared_node: Node) -> None:
    task = shared_node.start("run", "busybox", "sh", "-c", AWAIT_TERM)
    assert read_line(task) == "ready\n"
    task.terminate()
    assert finish(task).status == 7


def test_orphans_are_reaped(box: Box) -> None:
    box.sh("for i in 1 2 3; do (sleep 0.1 &); done; sleep 1").ok()
    wait_for(lambda: "zombie" not in box.sh("cat /proc/[0-9]*/status").out, "no zombies", 10)


def test_background_child_does_not_hold_the_task(shared_node: Node) -> None:
    assert shared_node.run("sleep 600 & echo done").ok() == "done\n"


def test_loopback(box: Box) -> None:
    assert box.sh("mkdir /www; echo page >/www/index.html; httpd -p 8080 -h /www;"
                  "wget -qO- http://localhost:8080/; killall httpd").ok() == "page\n"


@pytest.mark.both
def test_stalled_reader_stalls_only_itself(box: Box) -> None:
    stalled = box.start("echo ready >&2; head -c 30000000 /dev/zero; touch /tmp/written")
    assert stalled.stderr and stalled.stderr.readline() == b"ready\n"
    CASES["output-at-exit"].check(box.sh(CASES["output-at-exit"].script))
    box.sh("sleep 2; test ! -e /tmp/written").ok()
    result = finish(stalled)
    assert (result.status, len(result.stdout)) == (0, 30_000_000)


def test_reader_that_leaves_breaks_the_pipe(box: Box) -> None:
    task = box.start("exec yes")
    assert read_line(task) == "y\n" and task.stdout
    task.stdout.close()
    assert task.wait(30) == 128 + signal.SIGPIPE


def test_output_that_cannot_be_written_is_an_error(box: Box) -> None:
    with open("/dev/full", "wb") as full:
        box.sh("echo lost", stdout=full).refused("no space left")


@pytest.mark.parametrize("verb", ["run", "exec"])
def test_terminal(box: Box, terminal: Terminal, verb: str) -> None:
    modes = terminal.modes()
    task = box.node.start(verb, "-it", "busybox" if verb == "run" else box.name, "sh", "-c",
                          f"trap 'exit 9' INT; {WATCH_SIZE}", **terminal.attached())
    terminal.expect("41 133\r\n")
    assert terminal.modes() != modes
    terminal.resize(50, 90)
    terminal.expect("50 90\r\n")
    terminal.type("\x03")
    assert finish(task).status == 9
    assert terminal.modes() == modes


def test_interactive_shell(box: Box, terminal: Terminal) -> None:
    shell = box.node.start("exec", "-it", box.name, "sh", **terminal.attached())
    terminal.expect("# ")
    terminal.type("tty; sh -c 'echo $((6 * 7)); exec sleep 600'\r")
    assert b"/dev/pts/" in terminal.expect("42\r\n")
    terminal.type("\x03")
    terminal.expect("# ")
    terminal.type("exit $?\r")
    assert finish(shell).status == 128 + signal.SIGINT


def test_terminal_is_restored_when_the_sandbox_dies(shared_node: Node, terminal: Terminal) -> None:
    modes = terminal.modes()
    task = shared_node.start("run", "-it", "--name", "doomed", "busybox", "sh",
                             **terminal.attached())
    terminal.expect("# ")
    os.kill(Box(shared_node, "doomed").inspect()["vmm_pid"], signal.SIGKILL)
    assert finish(task).status == 125
    assert terminal.modes() == modes


def test_guest_cannot_drive_a_terminal_that_it_was_not_given(box: Box, terminal: Terminal) -> None:
    box.sh(r"printf '\033]0;title\007end'", **terminal.attached()).ok()
    assert b"\x1b]" not in terminal.expect("end")


@pytest.mark.both
def test_out_of_memory(shared_node: Node) -> None:
    result = shared_node.run(f"exec {EXHAUST_MEMORY}", "--memory", "128M", "--name", "greedy")
    result.refused("out of memory", status=137)
    assert shared_node.records("exit", "greedy")[0]["guest"]["cause"] == "memory"


@pytest.mark.root
def test_ceilings_are_set_on_the_host(shared_node: Node) -> None:
    vcpus = min(os.cpu_count() or 1, 2)
    box = shared_node.create("limited", "--memory", "200M", "--cpus", str(vcpus - 0.5))
    facts = box.inspect()
    groups = find_cgroups({f"sandboxd-{facts['id']}"})

    def setting(*names: str) -> str:
        [path] = [group / name for group in groups for name in names if (group / name).exists()]
        assert str(facts["vmm_pid"]) in (path.parent / "cgroup.procs").read_text().split()
        return path.read_text().split()[0]

    assert setting("memory.max", "memory.limit_in_bytes") == str(200 * MIB)
    assert setting("cpu.max", "cpu.cfs_quota_us") == str(vcpus * 100000 - 50000)
    cpus, _, kib, _ = box.sh("nproc; grep MemTotal /proc/meminfo").ok().split()
    assert int(cpus) == vcpus and 64 * MIB < int(kib) * 1024 < 200 * MIB


def test_disk_ceiling(shared_node: Node) -> None:
    result = shared_node.run("dd if=/dev/zero of=/fill bs=1M count=100; stat -c %s /fill",
                             "--disk", "64M")
    assert "No space left" in result.err
    assert 32 * MIB < int(result.ok()) <= 64 * MIB


def test_timeout(shared_node: Node) -> None:
    result = shared_node.run("trap '' TERM; sleep 600", "--timeout", "3s", "--name", "late")
    result.refused("--timeout", status=124)
    assert shared_node.records("exit", "late")[0]["host"]["cause"] == "timeout"


def test_image_config(shared_node: Node, tmp_path: Path) -> None:
    shared_node.ok("image", "import", oci_layout(tmp_path, [shell_layer()], {
        "Entrypoint": ["sh", "-c", 'echo "$0 $A $B $(id -u) $PWD"'], "Cmd": ["default"],
        "Env": ["A=1", "B=2"], "User": "7", "WorkingDir": "/made/here"}), "configured")
    assert shared_node.ok("run", "configured") == "default 1 2 7 /made/here\n"
    assert shared_node.ok("run", "-e", "B=3", "-u", "8", "-w", "/bin", "configured",
                          "given") == "given 1 3 8 /bin\n"
    assert shared_node.ok("run", "--entrypoint", "busybox", "configured", "echo", "x") == "x\n"


def test_layer_deletions(shared_node: Node, tmp_path: Path) -> None:
    lower = [folder("d"), file("d/gone"), file("d/kept"), folder("d/dir"), file("d/dir/old")]
    upper = [whiteout("d/gone"), folder("d/dir"), opaque("d/dir"), file("d/dir/new", b"new\n")]
    layout = oci_layout(tmp_path, [shell_layer(), tarball(lower), tarball(upper)])
    shared_node.ok("image", "import", layout, "layered")
    assert shared_node.run("find /d | sort; cat /d/dir/new", image="layered").ok().split() == [
        "/d", "/d/dir", "/d/dir/new", "/d/kept", "new"]


@pytest.mark.plain
def test_python_in_debian(debian_node: Node) -> None:
    program = b"""
import multiprocessing, platform, sqlite3, ssl, time
with multiprocessing.Pool(2) as pool:
    total = sum(pool.map(abs, range(-10, 0)))
print(platform.release(), sqlite3.connect("/db").execute("select ?", [total]).fetchone()[0],
      time.time())
"""
    release, total, now = debian_node.ok("run", "-i", "debian", "python3", input=program).split()
    assert release.startswith("6.12.") and total == "55"
    assert abs(float(now) - debian_node.log.stat().st_mtime) < 120
