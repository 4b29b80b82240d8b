"""Scores untrusted solutions, each from the same prepared state, and prints a JSON line for each.

The setup runs once and is checkpointed. Each worker is a fork of that, and is rolled back after
every solution, so none can see or spoil another's files or processes.
"""

import argparse
import json
import queue
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import sandboxd


def score(box: sandboxd.Sandbox, solution: Path, check: str, seconds: float) -> str:
    box.write("/solution", solution.read_bytes(), mode=0o755)
    try:
        result = box.exec(check, timeout=seconds)
    except sandboxd.Error as error:
        # A solution can take its whole guest down. The rollback brings that back too.
        return f"error: {error.code}"
    return "timeout" if result.timed_out else "pass" if result.code == 0 else "fail"


def evaluate(client: sandboxd.Client, batch: str, options: argparse.Namespace) -> None:
    def take_turn(solution: Path) -> str:
        box = idle.get()
        try:
            verdict = score(box, solution, options.check, options.seconds)
            box.rollback("ready")
        finally:
            idle.put(box)
        return verdict

    idle: queue.SimpleQueue[sandboxd.Sandbox] = queue.SimpleQueue()
    base = client.create(options.image, labels={"batch": batch}, policy={"lease": "1m"})
    with ExitStack() as leases, ThreadPoolExecutor(options.workers) as pool:
        leases.enter_context(base.renewing())
        base.exec(options.setup).check()
        base.checkpoint("ready")
        for _ in range(options.workers):
            idle.put(leases.enter_context(base.fork(tag="ready").renewing()))
        for solution, verdict in zip(options.solutions, pool.map(take_turn, options.solutions)):
            print(json.dumps({"solution": solution.name, "verdict": verdict}), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("solutions", nargs="+", type=Path, help="each goes to /solution in turn")
    parser.add_argument("--image", required=True)
    parser.add_argument("--setup", default="true", help="a command that prepares the sandbox")
    parser.add_argument("--check", required=True, help="a command that tests /solution")
    parser.add_argument("--seconds", type=float, default=60, help="for each check")
    parser.add_argument("--workers", type=int, default=4)
    options = parser.parse_args()

    client, batch = sandboxd.Client(), f"batch-{uuid.uuid4().hex[:8]}"
    try:
        evaluate(client, batch, options)
    finally:
        client.remove({"batch": batch}, force=True)


if __name__ == "__main__":
    try:
        main()
    except (sandboxd.Error, sandboxd.CommandFailed, OSError) as error:
        sys.exit(str(error))
