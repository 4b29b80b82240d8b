"""A pseudo-terminal, seen from the side of the person at the keyboard."""

import fcntl
import os
import select
import struct
import termios
from typing import Any

from harness import PATIENCE, wait_for

# Prints the size, and again each time that it changes.
WATCH_SIZE = "trap 'stty size' WINCH; stty size; while :; do sleep 0.1; done"


class Terminal:
    def __init__(self, master: int | None = None) -> None:
        self.master, self.slave = os.openpty() if master is None else (master, -1)
        self.unread = b""
        self.resize(41, 133)

    def close(self) -> None:
        for fd in {self.master, self.slave} - {-1}:
            os.close(fd)

    def attached(self) -> dict[str, Any]:
        """Popen's options for a program that has this as its controlling terminal."""
        return {"stdin": self.slave, "stdout": self.slave, "stderr": self.slave,
                "start_new_session": True,
                "preexec_fn": lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0)}

    def resize(self, rows: int, columns: int) -> None:
        fcntl.ioctl(self.master, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def modes(self) -> list[Any]:
        return termios.tcgetattr(self.master)

    def type(self, keys: str) -> None:
        os.write(self.master, keys.encode())

    def resize_until_shown(self, rows: int, columns: int) -> None:
        """For an engine's client, which may pass output on before it watches for a new size."""
        def is_shown() -> bool:
            self.resize(rows, columns)
            while shown.encode() not in self.unread and select.select([self.master], [], [], 2)[0]:
                self.unread += os.read(self.master, 4096)
            if shown.encode() not in self.unread:
                self.resize(rows + 1, columns)  # only a change is signalled
            return shown.encode() in self.unread

        shown = f"{rows} {columns}"
        wait_for(is_shown, "the new size", PATIENCE / 4)
        self.expect(shown)

    def expect(self, text: str) -> bytes:
        """Reads up to the end of the text, and gives what came before it."""
        while text.encode() not in self.unread:
            ready = select.select([self.master], [], [], PATIENCE / 4)[0]
            assert ready, f"no {text!r} in {self.unread!r}"
            self.unread += os.read(self.master, 4096)
        before, _, self.unread = self.unread.partition(text.encode())
        return before
