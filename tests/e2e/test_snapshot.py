"""`sandbox-image snapshot`, driven directly: what it packs, and how little it reads again."""

import os
import random
import resource
import shutil
import socket
import subprocess
from dataclasses import replace
from pathlib import Path
from typing import Any

import pytest

from archives import Json, check_disk, extents, finish_job, read_folder, read_image, start_job

MIB = 1 << 20


class Project:
    def __init__(self, scratch: Path, name: str = "project") -> None:
        self.path = scratch / name
        self.cache = scratch / "cache"
        self.state = scratch / f"{name}-state"
        self.taken = 0
        self.path.mkdir()
        self.state.mkdir()

    @property
    def into(self) -> Path:
        return self.state / str(self.taken)

    def write(self, path: str, size: int) -> None:
        (self.path / path).parent.mkdir(parents=True, exist_ok=True)
        (self.path / path).write_bytes(random.randbytes(size))

    def start(self, scrub: bool = False, **options: Any) -> "subprocess.Popen[bytes]":
        self.taken += 1
        return start_job("snapshot", {"cache": self.cache, "source": self.path, "into": self.into,
                                      "scrub": scrub}, **options)

    def check(self, into: Path, result: Json) -> None:
        assert read_image(into, result) == {
            path: replace(node, uid=0, gid=0, mode=node.mode & ~0o6000)
            for path, node in read_folder(self.path).items() if path not in result["skipped"]}

    def snapshot(self, scrub: bool = False) -> Json:
        result = finish_job(self.start(scrub))
        self.check(self.into, result)
        return result

    def refuse(self, **options: Any) -> str:
        message: str = finish_job(self.start(**options), "error")["message"]
        assert not self.into.exists()
        return message


@pytest.fixture
def project(tmp_path: Path) -> Project:
    made = Project(tmp_path)
    for path, size in {"a/b": 5000, "a.txt": 1, "a-/empty": 0, "\udcff": 3, "big": 100_000}.items():
        made.write(path, size)
    (made.path / "link").symlink_to(tmp_path)
    return made


def test_what_is_kept_and_what_is_skipped(project: Project) -> None:
    os.link(project.path / "a.txt", project.path / "hard")
    os.setxattr(project.path / "big", "user.note", b"x")
    (project.path / "big").chmod(0o6751)
    os.mkfifo(project.path / "a/fifo")
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(project.path / "s"))
    result = project.snapshot()
    assert (result["files"], result["bytes"], result["packed_bytes"]) == (6, 105_005, 105_005)
    assert (result["skipped"], result["skipped_count"]) == (["a/fifo", "s"], 2)
    nodes = read_image(project.into, result)
    assert nodes["hard"].links == 1 and not nodes["big"].xattrs


def test_an_empty_folder_with_many_fifos(tmp_path: Path) -> None:
    project = Project(tmp_path)
    for i in range(25):
        os.mkfifo(project.path / str(i))
    result = finish_job(project.start())
    assert (len(result["skipped"]), result["skipped_count"]) == (20, 25)
    assert read_image(project.into, result) == {}


def test_an_unchanged_folder_is_reused_and_outlives_the_cache(project: Project) -> None:
    first = project.snapshot()
    shutil.rmtree(project.into)
    second = project.snapshot()
    assert not first["reused"]
    assert second == first | {"reused": True, "packed_bytes": 0}
    assert all(path.stat().st_nlink == 2 for path in extents(project.into, second))
    shutil.rmtree(project.cache)
    project.check(project.into, second)


def test_only_changes_are_read(project: Project) -> None:
    with open(project.path / "sparse", "wb") as sparse:
        sparse.seek(5 * MIB)
        sparse.write(b"end")
    (project.path / "holes").write_bytes(bytes(2 * MIB))
    project.snapshot()

    before = (project.path / "a/b").stat()
    project.write("a/b", 5000)
    os.utime(project.path / "a/b", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert project.snapshot()["packed_bytes"] == 5000

    (project.path / "a.txt").unlink()
    project.write("a.txt/now-a-folder", 7)
    (project.path / "link").unlink()
    (project.path / "link").symlink_to("elsewhere")
    assert project.snapshot()["packed_bytes"] == 7

    shutil.rmtree(project.path / "a")
    result = project.snapshot()
    assert (result["packed_bytes"], result["reused"]) == (0, False)


def test_layers_and_dead_data_do_not_pile_up(project: Project) -> None:
    project.write("dead", 5 * MIB)
    project.snapshot()
    for i in range(20):
        project.write(f"new-{i}", 10)
        result = project.snapshot()
        assert len(extents(project.into, result)) <= 1 + 8
        assert result["packed_bytes"] <= 10 * (i + 1)
    (project.path / "dead").unlink()
    project.snapshot()
    assert sum(path.stat().st_size for path in project.cache.rglob("*.layer")) < MIB


def test_scrub_leaves_no_byte_of_a_removed_file(project: Project) -> None:
    (project.path / "secret").write_text("the old key")
    project.snapshot()
    (project.path / "secret").unlink()
    for scrub in False, True:
        result = project.snapshot(scrub)
        assert (b"the old key" in check_disk(project.into, result)) != scrub
    assert project.snapshot(scrub=True)["reused"]


@pytest.mark.parametrize("pattern", ["blobs/*.layer", "blobs/*.catalog", "names/*"])
def test_a_damaged_cache_is_not_used(project: Project, pattern: str) -> None:
    first = project.snapshot()
    with open(next(project.cache.glob(f"*/{pattern}")), "r+b") as damaged:
        damaged.write(b"damage")
    assert project.snapshot() == first


def test_files_that_change_meanwhile(project: Project) -> None:
    script = "while :; do head -c 3000000 /dev/urandom >big; mkdir d; : >d/f; rm -r d; done"
    with subprocess.Popen(["sh", "-c", "trap exit TERM; " + script], cwd=project.path) as writer:
        try:
            for _ in range(15):
                result = finish_job(project.start())
                nodes = read_image(project.into, result)
                assert nodes["a/b"].data == (project.path / "a/b").read_bytes()
                assert nodes["\udcff"].data == (project.path / "\udcff").read_bytes()
        finally:
            writer.terminate()
    project.snapshot()


def test_snapshots_at_once_all_succeed(project: Project) -> None:
    jobs = [(project.start(), project.into) for _ in range(6)]
    results = [(into, finish_job(job)) for job, into in jobs]
    for into, result in results:
        project.check(into, result)
    assert sum(not result["reused"] for _, result in results) == 1


def test_the_least_recently_used_folder_leaves_the_cache(tmp_path: Path) -> None:
    projects = [Project(tmp_path, str(i)) for i in range(33)]
    for project in projects[:32] + [projects[0], projects[32]]:
        finish_job(project.start())
    assert len(list(projects[0].cache.iterdir())) == 32
    assert projects[0].snapshot()["reused"]
    assert not all(project.snapshot()["reused"] for project in projects[1:4])


def test_an_unreadable_file_is_named(project: Project) -> None:
    (project.path / "a/b").chmod(0)
    wrapper = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"] if os.getuid() == 0 else []
    assert "a/b: cannot read it: permission denied" in project.refuse(wrapper=wrapper)
    assert not list(project.cache.iterdir())


def test_a_full_disk_keeps_the_previous_snapshot(project: Project) -> None:
    project.snapshot()
    project.write("new", 50_000)
    assert "cannot write" in project.refuse(
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (8192, 8192)))
    assert project.snapshot()["packed_bytes"] == 50_000


def test_folders_that_cannot_be_packed(project: Project) -> None:
    project.cache = project.path / "a/state"
    assert "a/state: it is sandboxd's own state" in project.refuse()
    project.cache = project.state / "cache"
    project.path = project.path / "link"
    assert "not a directory" in project.refuse()
