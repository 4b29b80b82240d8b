"""Kills processes outright, as a crash or a power cut would."""

import os
import signal
from contextlib import suppress

from harness import alive, process_status, wait_for


def gone(pid: int) -> bool:
    """A process keeps its sockets until its last thread has ended."""
    with suppress(FileNotFoundError, ProcessLookupError):
        return not alive(pid) and process_status(pid)["Threads"] == "1"
    return True


def kill(*pids: int) -> None:
    """All are stopped first, so that none can act on another's death."""
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for pid in pids:
            with suppress(ProcessLookupError):
                os.kill(pid, number)
    wait_for(lambda: all(map(gone, pids)), "killed processes to end")
