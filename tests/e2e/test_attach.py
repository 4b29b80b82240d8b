"""Leaving a task in the background, coming back to it, and what a terminal shows meanwhile."""

import os
import re
import signal
from collections.abc import Iterator
from contextlib import closing

import pytest

from harness import Box, Node, Process, finish, read_line, wait_for
from terminal import Terminal

DETACH = "\x10\x11"


@pytest.fixture
def terminal() -> Iterator[Terminal]:
    with closing(Terminal()) as made:
        yield made


def ask(terminal: Terminal, line: str, answer: str) -> None:
    terminal.type(f"{line}\n")
    terminal.expect(answer)


def attach(node: Node, terminal: Terminal, name: str) -> Process:
    client = node.start("attach", name, **terminal.attached())
    terminal.expect(f"attached to {name}")
    return client


def test_a_shell_outlives_each_way_of_leaving_it(shared_node: Node, terminal: Terminal) -> None:
    modes = terminal.modes()
    owner = shared_node.start("run", "-it", "--name", "sh", "busybox", "sh", **terminal.attached())
    terminal.expect("# ")
    ask(terminal, "kept=$((6 * 7)); echo set-$kept", "set-42")
    shared_node.ctl("attach", "sh").refused("has the streams of sh", "logs -f sh")
    terminal.type("kept=$((kept + 1))\n" + DETACH)
    terminal.expect("sandboxctl attach sh")
    assert owner.wait() == 0 and terminal.modes() == modes

    shared_node.ok("shutdown")
    for leave in ("keys", "kill", "hangup", "displace"):
        with closing(Terminal()) as other:
            other.resize(30, 90 + len(leave))
            client = attach(shared_node, other, "sh")
            ask(other, "echo $kept $(stty size)", f"43 30 {90 + len(leave)}")
            if leave == "keys":
                other.type(DETACH)
                assert client.wait() == 0
            elif leave == "kill":
                client.kill()
            elif leave == "displace":
                last = attach(shared_node, terminal, "sh")
                other.expect("another client has attached")
        client.wait()

    # Ctrl-P by itself is the shell's, which runs the line before again.
    ask(terminal, "echo again-$((kept += 1))", "again-44")
    terminal.type("\x10")
    terminal.expect("echo again")
    ask(terminal, "", "again-45")
    terminal.type("exit 7\n")
    assert last.wait() == 7 and "sh" not in shared_node.names()
    assert len(shared_node.records("attach", "sh")) == 5
    assert len(shared_node.records("detach", "sh")) == 1


def test_input_waits_for_a_client_and_ends_when_it_says_so(shared_node: Node) -> None:
    assert shared_node.ok("run", "-di", "--name", "sum", "busybox", "sh", "-c",
                          "while read n; do echo $((sum += n)); done; exit 3") == "sum\n"
    first = shared_node.start("attach", "sum")
    assert first.stdin
    first.stdin.write(b"40\n")
    assert read_line(first) == "40\n"
    first.kill()
    result = shared_node.ctl("attach", "sum", input=b"2\n")
    assert (result.status, result.out, result.err) == (3, "42\n", "")


def test_watching_takes_nothing_from_a_task_or_its_log(shared_node: Node) -> None:
    box = shared_node.create("count", script="while :; do echo $((n += 1)); usleep 20000; done")
    interrupted = shared_node.start("attach", "count")
    read_line(interrupted)
    interrupted.send_signal(signal.SIGINT)
    assert finish(interrupted).status == 0

    unread = shared_node.start("attach", "count")
    seen = int(read_line(unread))
    assert unread.stdout
    unread.stdout.close()
    assert unread.wait() == 0

    wait_for(lambda: str(seen + 10) in shared_node.ok("logs", "count").split(), "more output")
    shared_node.ok("stop", "count")
    lines = shared_node.ok("logs", "count").split()
    assert lines == [str(number + 1) for number in range(len(lines))]
    shared_node.ctl("attach", box.name).refused("count is not running")


def test_nothing_to_attach_to(box: Box) -> None:
    box.node.ctl("attach", "box").refused("no command", "exec -it box sh")
    box.node.ctl("attach", "bxo").refused("no sandbox named bxo", "did you mean box?")


def test_a_slow_daemon_gets_a_spinner_only_at_a_terminal(box: Box, terminal: Terminal) -> None:
    daemon = box.node.daemon_pid()
    os.kill(daemon, signal.SIGSTOP)
    try:
        piped = box.node.start("start", "box")
        client = box.node.start("start", "box", env={"TERM": "xterm"}, **terminal.attached())
        terminal.expect("Starting the sandbox /")
    finally:
        os.kill(daemon, signal.SIGCONT)
    assert client.wait() == 0 and finish(piped).err == ""
    os.write(terminal.slave, b"THE END")
    assert terminal.expect("THE END").endswith(b"\r\x1b[K")


@pytest.mark.parametrize("environment, coloured", [
    ({}, True), ({"NO_COLOR": "1"}, False), ({"TERM": "dumb"}, False)])
def test_colour_leaves_a_table_aligned(box: Box, terminal: Terminal, environment: dict[str, str],
                                       coloured: bool) -> None:
    box.node.start("ls", env={"TERM": "xterm", "NO_COLOR": "", **environment},
                   **terminal.attached()).wait()
    os.write(terminal.slave, b"THE END")
    shown = terminal.expect("THE END").decode()
    assert ("\x1b[32mrunning" in shown) == ("\x1b" in shown) == coloured
    heading, *rows = re.sub(r"\x1b\[\d+m", "", shown).splitlines()
    assert {row.index("busybox") for row in rows} == {heading.index("IMAGE")}


def test_a_client_stays_attached_through_a_rollback(shared_node: Node, terminal: Terminal) -> None:
    box = shared_node.create("back", "-it", script="exec sh")
    client = attach(shared_node, terminal, "back")
    ask(terminal, "n=1; echo is-$n", "is-1")
    shared_node.ok("checkpoint", "back", "one")
    ask(terminal, "n=2; echo is-$n", "is-2")
    shared_node.ok("rollback", "back", "one")
    ask(terminal, "echo back-at-$n", "back-at-1")
    assert "one" in shared_node.ok("__complete", "rollback", "back", "").split()
    terminal.type("exit 5\n")
    assert client.wait() == 5 == box.wait()["code"]
