"""Lets a model work on a checkout, with an API key that neither it nor its commands can read.

The agent is agent_loop.py, and runs inside the sandbox. It can reach the model's host and nothing
else, and works on a copy. The checkout changes only if the check passes and you say --apply.
"""

import argparse
import os
import sys
from pathlib import Path
from urllib.parse import urlsplit

import sandboxd


def printable(text: str) -> str:
    """The guest must not command your terminal."""
    return "".join(c if c.isprintable() or c in "\n\t" else repr(c)[1:-1] for c in text)


def work(box: sandboxd.Sandbox, options: argparse.Namespace) -> int:
    box.write("/tmp/agent.py", Path(__file__).with_name("agent_loop.py").read_bytes())
    for event in box.stream(["python3", "/tmp/agent.py", options.api, options.model],
                            input=options.task, timeout=options.minutes * 60):
        if isinstance(event, sandboxd.Output):
            note = event.source == "notice"
            print(printable(f"[{event.text}]\n" if note else event.text), end="", flush=True)
        elif event.code != 0:
            print(f"the agent ended with {event.code} ({event.cause})")

    passed = box.exec(options.check, timeout=options.minutes * 60).code == 0
    diff = box.diff()
    print(f"{diff.text}the check {'passed' if passed else 'failed'}")
    if passed and options.apply:
        box.apply(diff)
        print(f"applied to {options.checkout}")
    return 0 if passed else 1


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, epilog="The key is $MODEL_API_KEY.")
    parser.add_argument("checkout", type=Path)
    parser.add_argument("task")
    parser.add_argument("--image", required=True, help="one that has python3")
    parser.add_argument("--api", required=True, help="the https URL of a chat completions route")
    parser.add_argument("--model", required=True)
    parser.add_argument("--check", required=True, help="a command that passes once it is done")
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--apply", action="store_true")
    options = parser.parse_args()
    if "MODEL_API_KEY" not in os.environ:
        parser.error("set MODEL_API_KEY")

    host = urlsplit(options.api).netloc.lower()
    box = sandboxd.Client().create(
        options.image, policy={"workspace": options.checkout, "allow": [host], "lease": "1m"},
        secrets={f"MODEL_API_KEY@{host}": os.environ["MODEL_API_KEY"]})
    try:
        with box.renewing():
            status = work(box, options)
    finally:
        box.stop()
    if status == 0 and options.apply:
        box.remove(force=True)
    else:
        print(f"its work is kept; see: sandboxctl diff {box.name}")
    return status


if __name__ == "__main__":
    try:
        sys.exit(main())
    except sandboxd.Error as error:
        sys.exit(printable(str(error)))
