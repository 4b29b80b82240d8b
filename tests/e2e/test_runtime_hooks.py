"""The hooks of config.json, with runc as the control."""

import json
import os
from pathlib import Path

import pytest

from archives import Json
from bundles import Container, container, ours_only
from harness import PATIENCE, finish

pytestmark = pytest.mark.root
__all__ = ["container"]
STAGES = ["prestart", "createRuntime", "createContainer", "startContainer", "poststart", "poststop"]


def hook(script: str, **more: int) -> list[Json]:
    return [{"path": "/bin/sh", "args": ["sh", "-c", script], "env": ["PATH=/bin", "V=set"],
             **more}]


def test_order_state_and_namespaces(container: Container) -> None:
    container.config["hooks"] = {
        stage: hook(f'echo "{stage} $V $(uname -r) $(readlink /proc/self/ns/net) $(cat)" '
                    f">>{'' if stage == 'startContainer' else container.root}/log")
        for stage in STAGES}
    container.start()
    pid = container.state()["pid"]
    theirs, ours = (os.readlink(f"/proc/{process}/ns/net") for process in (pid, "self"))
    container.call("delete", flags=["--force"]).ok()

    lines = [line.split(" ", 4) for line in (container.root / "log").read_text().splitlines()]
    # runc runs poststart before the container has started, and so out of order.
    order = [line[0] for line in lines]
    assert order == STAGES if container.ours else sorted(order) == sorted(STAGES)
    seen = {stage: (value, kernel, network, json.loads(state))
            for stage, value, kernel, network, state in lines}
    for stage, (value, kernel, network, state) in seen.items():
        assert (value, state["id"], state["bundle"]) == ("set", container.id, str(container.bundle))
        assert (kernel != os.uname().release) == (container.ours and stage == "startContainer")
    assert (seen["prestart"][2], seen["createContainer"][2]) == (ours, theirs)
    assert (seen["prestart"][3]["pid"], seen["poststop"][3]["status"]) == (pid, "stopped")


@pytest.mark.parametrize("stage, script, words", [
    ("prestart", "echo broken >&2; exit 3", "broken"),
    ("createContainer", "exit 3", "exit status 3"),
    ("createRuntime", "exec sleep 600", "timeout"),
    ("startContainer", "exit 3", "exit status 3"),
])
def test_a_failure_stops_the_container(container: Container, stage: str, script: str,
                                       words: str) -> None:
    container.shell("touch /ran")
    container.config["hooks"] = {stage: hook(script, timeout=1 if words == "timeout" else PATIENCE)}
    result = container.run()
    assert result.status == 1 and words in result.err
    assert not (container.root / "ran").exists()
    if container.ours and stage != "startContainer":
        assert words in container.node.records("exit")[0]["host"]["error"]["message"]


@ours_only
def test_poststop_only_warns(container: Container, tmp_path: Path) -> None:
    container.config["annotations"] = {"io.kubernetes.cri.container-type": "sandbox"}
    container.config["hooks"] = {"poststop": hook("exit 3") + hook(f": >{tmp_path}/next")}
    container.start()
    log = tmp_path / "log.json"
    finish(container.spawn("--log", log, "--log-format=json", "delete", "-f", container.id)).ok()
    assert json.loads(log.read_text())["level"] == "warning"
    assert (tmp_path / "next").exists()
