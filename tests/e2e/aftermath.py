"""What must hold once a node has recovered, whatever was killed or cut and whenever."""

import subprocess
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pytest

from archives import Json
from harness import Node, find_cgroups, wait_for

# For a guest with Files.flags: one write that is granted, and tries at all the rest.
MISCHIEF = ("echo $0 >/out/$0; "
            "for f in /ro/kept /ro/new /out/../secret /out/link; do (echo x >$f) 2>&-; done; true")


class Files:
    """A host folder, in which guests may change only out/."""

    def __init__(self, top: Path) -> None:
        self.top, self.out, self.project = top, top / "out", top / "project"
        for name in ("ro/kept", "project/kept", "secret"):
            (top / name).parent.mkdir(parents=True, exist_ok=True)
            (top / name).write_text(name)
        self.out.mkdir()
        (self.out / "link").symlink_to(top / "secret")
        self.flags = ["--mount", f"{self.out}:/out:rw", "--mount", f"{top}/ro:/ro"]
        self.before = self.survey()

    def survey(self) -> dict[Path, tuple[int, int, bytes]]:
        return {path: (path.stat().st_mode, path.stat().st_mtime_ns,
                       path.read_bytes() if path.is_file() else b"")
                for path in self.top.rglob("*") if not path.is_relative_to(self.out)}


def check_record(node: Node, files: Files, listed: list[Json]) -> list[Json]:
    node.ok("audit", "verify")
    records = node.records()
    lives = defaultdict(list)
    for record in records:
        if record["kind"] in ("launch", "exit"):
            lives[record["sandbox"]].append(record["kind"])
    running = {sandbox["id"] for sandbox in listed if sandbox["status"] == "running"}
    for id in {*lives, *(sandbox["id"] for sandbox in listed)}:
        expected = ["launch", "exit"] * (len(lives[id]) // 2) + ["launch"] * (id in running)
        assert lives[id] and lives[id] == expected, f"{id}: {lives[id]}"

    recorded = {record["host"]["path"] for record in records if record["kind"] == "mount.write"}
    assert {str(path) for path in files.out.iterdir() if path.name != "link"} <= recorded
    return records


def undeclared(node: Node, listed: list[Json], records: list[Json]) -> list[str]:
    ids = {sandbox["id"] for sandbox in listed}
    running = {sandbox["id"] for sandbox in listed if sandbox["status"] == "running"}
    ended = {record["sandbox"] for record in records if "sandbox" in record} - running
    processes = [*node.processes().values()]
    return [
        *(f"folder {path}" for path in node.home.glob("sandboxes/*") if path.name not in ids),
        *(f"file {path}" for path in (*node.home.rglob("*.new"), *node.home.glob("spool/*"))),
        *(f"hold {path}" for path in node.home.glob("images/names/*")
          if any(id in path.name for id in ended - ids)),
        *(f"cgroup {path}" for path in find_cgroups({f"sandboxd-{id}" for id in ended})),
        *([f"processes {processes}"] if processes.count("sandbox-shim") != len(running)
          or not running and processes != ["sandboxd"] else [])]


def is_settled(node: Node) -> bool:
    """No task is still running, and no sandbox still starting."""
    return all(sandbox["status"] == "stopped" or sandbox["status"] == "running" and
               node.api("GET", f"/v1/sandboxes/{sandbox['id']}")[1].get("plan", {}).get("keep")
               for sandbox in node.json("ls", "--json"))


def check(node: Node, files: Files) -> list[Json]:
    """Starts a daemon if need be, and gives the records. A sandbox may be just ending."""
    wait_for(lambda: is_settled(node), "tasks to end, and sandboxes to start", 60)
    deadline = time.monotonic() + 15
    while True:
        try:
            listed = node.json("ls", "--json")
            records = check_record(node, files, listed)
            assert not (faults := undeclared(node, listed, records)), faults
            break
        except AssertionError:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.05)
    assert files.survey() == files.before
    return records


@contextmanager
def mounted(image: Path, folder: Path) -> Iterator[None]:
    if subprocess.run(["mount", "-o", "loop", image, folder]).returncode != 0:
        pytest.skip("needs a loop device")
    try:
        yield
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)
