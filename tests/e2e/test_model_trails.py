"""Orders of events that the model in tests/proofs found, played against a real shim."""

import json
import os
import signal
import socket

from harness import PATIENCE, Node, wait_for


def test_a_renewal_that_a_revocation_overtakes_is_recorded_again(node: Node) -> None:
    box = node.create("box", "--allow", "example.com")
    grant, = node.api("GET", "/v1/sandboxes/box/grants")[1]["grants"]
    address, = node.home.glob("sandboxes/*/shim.sock")
    daemon = node.daemon_pid()

    with socket.socket(socket.AF_UNIX) as shim, shim.makefile("rw") as lines:
        def ask(op: str, number: int) -> None:
            print(json.dumps({"op": op, "id": number, "grant": grant}), file=lines, flush=True)

        def answered() -> int:
            reply = json.loads(lines.readline())
            assert "error" not in reply
            return int(reply["id"])

        shim.settimeout(PATIENCE)
        shim.connect(str(address))
        os.kill(daemon, signal.SIGSTOP)
        try:
            # Once it has answered two more, the shim is waiting for the renewal's record.
            ask("grant", 1)
            for number, op in (2, "stats"), (3, "stats"), (4, "revoke"):
                ask(op, number)
                assert answered() == number
        finally:
            os.kill(daemon, signal.SIGCONT)
        assert answered() == 1

    wait_for(lambda: node.records("revoke"), "the revocation's record")
    assert box.inspect()["grants"] == [grant]
    assert [record["kind"] for record in node.records()
            if record["kind"] in ("grant", "revoke")] == ["grant", "revoke", "grant"]
