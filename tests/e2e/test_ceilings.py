"""Ceilings, their live changes, and what is reported of them.

A rate is checked only from above, which no load can upset. The benchmark measures how near it is.
"""

import json
import os
import re
import signal
import socket
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import pytest

from archives import Json
from harness import MIB, NOBODY, Box, Node, find_cgroups, finish, read_line, wait_for
from netlab import SERVER4, Lab, LabNode

KIB = 1024


def stats(box: Box) -> Json:
    status, body = box.node.api("GET", f"/v1/sandboxes/{box.name}/stats")
    assert status == 200, body
    figures: Json = body
    return figures


def update(box: Box, *flags: str) -> None:
    box.node.ok("update", box.name, *flags)


def hits(box: Box, ceiling: str) -> list[Json]:
    """The records of one ceiling, once there are any."""
    return wait_for(lambda: [record["host"] for record in box.node.records("ceiling", box.name)
                             if record["host"]["ceiling"] == ceiling], f"a hit of {ceiling}", 30)


def duration(box: Box, script: str) -> float:
    start = time.monotonic()
    box.sh(script).ok()
    return time.monotonic() - start


def setting(box: Box, *names: str) -> int:
    groups = find_cgroups({f"sandboxd-{box.inspect()['id']}"})
    [path] = [group / name for group in groups for name in names if (group / name).exists()]
    return int(path.read_text().split()[0])


@pytest.fixture(scope="module")
def folders(tmp_path_factory: pytest.TempPathFactory) -> list[Path]:
    return [tmp_path_factory.mktemp(name) for name in "ab"]


@pytest.fixture(scope="module")
def writer(shared_node: Node, folders: list[Path]) -> Box:
    return shared_node.create("writer", "--mount", f"{folders[0]}:/a:rw",
                              "--mount", f"{folders[1]}:/b:rw")


def leave(box: Box, ceiling: str, room: int, unit: str = "") -> None:
    update(box, f"--{ceiling.replace('_', '-')}", f"{stats(box)[ceiling] + room}{unit}")


def test_mounts_share_one_ceiling_on_bytes(writer: Box, folders: list[Path]) -> None:
    leave(writer, "mount_bytes", 3 * MIB, "B")
    result = writer.sh("dd if=/dev/zero of=/a/big bs=1M count=2; dd if=/dev/zero of=/b/big bs=1M")
    assert "quota exceeded" in result.err and "reached its --mount-bytes" in result.err
    written = sum((folder / "big").stat().st_size for folder in folders)
    assert 3 * MIB - 64 * KIB <= written <= 3 * MIB
    assert hits(writer, "mount_bytes")[0]["count"] >= 1
    assert writer.sh("fallocate -l 1M /a/more").status == 1
    update(writer, "--mount-bytes", "1G")
    writer.sh("echo again >>/b/big").ok()


def test_a_byte_that_takes_a_block_counts_as_one(writer: Box, folders: list[Path]) -> None:
    update(writer, "--mount-bytes", "1G")
    writer.sh("fallocate -l 1M /a/ahead").ok()
    leave(writer, "mount_bytes", 64 * KIB, "B")
    result = writer.sh("for i in $(seq 100); do"
                       " echo | dd of=/a/sparse bs=4096 seek=$i conv=notrunc || exit; done")
    assert result.status == 1
    assert 0 < (folders[0] / "sparse").stat().st_blocks * 512 <= 72 * KIB
    update(writer, "--mount-bytes", "1G")


def test_every_kind_of_name_counts_as_a_file(writer: Box, folders: list[Path]) -> None:
    writer.sh("mkdir /a/names").ok()
    leave(writer, "mount_files", 5)
    result = writer.sh("cd /a/names; for i in 1 2; do touch f$i; mkdir d$i; ln -s f1 s$i;"
                       " ln f1 h$i; mkfifo p$i; done; echo still >f1")
    assert result.status == 0 and result.err.count("quota exceeded") == 5
    assert sorted(os.listdir(folders[0] / "names")) == ["d1", "f1", "h1", "p1", "s1"]
    hits(writer, "mount_files")
    update(writer, "--mount-files", "100000")


def test_a_flood_of_effects_is_slowed_and_still_recorded(writer: Box, folders: list[Path]) -> None:
    update(writer, "--record-rate", "10")
    assert duration(writer, "for i in $(seq 20); do : >/b/slow$i; done") > 1.8
    paths = {record["host"]["path"] for record in writer.node.records("mount.write", writer.name)}
    assert {f"{folders[1]}/slow{i}" for i in range(1, 21)} <= paths
    hits(writer, "record_rate")
    assert "reached --record-rate 10" in writer.node.ok("audit", "show", writer.name)
    update(writer, "--record-rate", "5000")


@pytest.mark.root
@pytest.mark.skipif(os.cpu_count() == 1, reason="needs two CPUs")
def test_update_changes_the_cgroup_and_is_recorded(box: Box) -> None:
    result = box.node.ctl("update", box.name, "--cpus", "1.5", "--memory", "600M", "--json")
    assert json.loads(result.ok())["memory"] == "600M"
    assert "1 vCPU until it starts again" in result.err
    assert setting(box, "memory.max", "memory.limit_in_bytes") == 600 * MIB
    assert setting(box, "cpu.max", "cpu.cfs_quota_us") == 150000
    update(box, "--cpus", "1", "--memory", "400M")
    assert setting(box, "memory.max", "memory.limit_in_bytes") == 400 * MIB
    assert box.inspect()["plan"]["policy"]["memory"] == "400M"
    first, _ = box.node.records("update", box.name)
    assert first["host"]["ceilings"] == {"memory": "600M", "cpus": 1.5}
    assert first["host"]["by"]["uid"] == 0
    assert "--memory 600M --cpus 1.5\n" in box.node.ok("audit", "show", box.name)


@pytest.mark.parametrize("flags, words", [
    ([], "needs a ceiling"),
    (["--cpus", "9999"], "the node policy allows at most"),
    (["--connections", "5000"], "the most that can be enforced"),
    (["--memory", "20M"], "too little"),
    (["--disk", "1G"], "keeps its first size"),
    (["--disk-iops", "100", "--connections", "1"], "stop it, update it"),
    (["--net-bandwidth", "100Mbit"], "divide by 8"),
])
def test_a_refused_update_changes_nothing(box: Box, flags: list[str], words: str) -> None:
    before = stats(box)["ceilings"], box.inspect()["plan"], box.node.records("update")
    box.node.ctl("update", box.name, *flags).refused(words)
    assert (stats(box)["ceilings"], box.inspect()["plan"], box.node.records("update")) == before


@pytest.mark.root
@pytest.mark.slow
def test_memory_in_use_cannot_be_taken_away(shared_node: Node) -> None:
    box = shared_node.create("holder")
    box.sh("dd if=/dev/zero of=/dev/shm/held bs=1M count=100").ok()
    shared_node.ctl("update", box.name, "--memory", "128M").refused("the sandbox holds")
    update(box, "--memory", "256M")
    assert box.sh("dd if=/dev/zero of=/dev/null bs=250M count=1").status == 137
    assert (box.wait()["cause"], box.wait()["reported_by"]) == ("memory", "host")
    hits(box, "memory")


def test_a_full_disk_is_told_from_a_plain_failure(shared_node: Node) -> None:
    box = shared_node.create("cramped", "--disk", "64M",
                             script="until [ -e /dev/shm/go ]; do sleep 0.2; done; exit 3")
    assert box.sh("exit 1").err == ""
    filled = box.sh("cat /dev/zero >/fill")
    assert filled.status == 1 and "give it more with --disk" in filled.err
    assert box.sh("true").err == ""
    box.sh(": >/dev/shm/go")
    assert (box.wait()["cause"], box.wait()["code"]) == ("disk", 3)
    assert hits(box, "disk")[0]["limit"] == "64M"


@pytest.mark.slow
def test_a_fork_bomb_in_an_exec_leaves_the_sandbox_up(shared_node: Node) -> None:
    box = shared_node.create("bombed", "--memory", "128M")
    assert box.sh("cat /proc/1/oom_score_adj /proc/self/oom_score_adj").ok() == "-1000\n0\n"
    box.start('bomb() { while :; do command eval "bomb &"; done; }; bomb 2>/dev/null')
    time.sleep(10)
    assert box.inspect()["status"] == "running"
    assert stats(box)["memory"] <= 128 * MIB * 1.05
    shared_node.ok("rm", "-f", box.name)


def test_stats_and_metrics(box: Box) -> None:
    before = stats(box)
    box.sh("dd if=/dev/urandom of=/grown bs=1M count=4 conv=fsync").ok()
    [after] = box.node.json("stats", "--json", box.name)
    assert after["disk_used"] >= before["disk_used"] + 4 * MIB
    assert after["cpu_us"] > before["cpu_us"] > 0 and 0 <= after["cpus_used"] < 2
    assert 16 * MIB < after["memory"] < after["ceilings"]["memory"]
    table = box.node.ok("stats")
    assert re.search(r"^box +[\d.]+ / 1 +[\d.]+ MiB / ", table, re.M) and "Reserved:" in table
    live = box.node.start("stats", "--follow", "--json", box.name)
    first, second = (json.loads(read_line(live))[0]["uptime_ms"] for _ in range(2))
    assert first < second
    live.kill()

    text = box.node.ok("metrics")
    samples = dict(line.rsplit(" ", 1) for line in text.splitlines() if not line.startswith("#"))
    assert {name.partition("{")[0] for name in samples} <= set(
        re.findall(r"^# TYPE (\w+) (?:counter|gauge)$", text, re.M))
    labels = f'{{id="{after["id"]}",name="box"}}'
    assert float(samples[f"sandboxd_sandbox_cpu_seconds_total{labels}"]) >= after["cpu_us"] / 1e6
    assert int(samples[f"sandboxd_sandbox_disk_limit_bytes{labels}"]) == 4 << 30
    assert int(samples['sandboxd_sandboxes{status="running"}']) >= 1


def test_a_stuck_shim_hides_only_itself(box: Box, writer: Box) -> None:
    shim = box.inspect()["shim_pid"]
    os.kill(shim, signal.SIGSTOP)
    try:
        names = [item["name"] for item in box.node.api("GET", "/v1/stats")[1]["sandboxes"]]
    finally:
        os.kill(shim, signal.SIGCONT)
    assert writer.name in names and box.name not in names


def test_output_lease_and_stopped_update(shared_node: Node, tmp_path: Path) -> None:
    box = shared_node.create("leased", "--output-kept", "128K", "--mount", f"{tmp_path}:/m:rw",
                             script="seq 100000; exec sleep 600")
    kept = wait_for(lambda: (text := shared_node.ok("logs", box.name)).endswith("\n100000\n")
                    and text or None, "the output")
    assert 56 * KIB < len(kept) <= 128 * KIB
    hits(box, "output_kept")
    shared_node.ctl("renew", box.name).refused("has no lease")

    attached = box.start("echo; cat", "-i")
    read_line(attached)
    update(box, "--lease", "1s")
    time.sleep(1.5)
    update(box, "--lease", "1h")
    finish(attached).ok()
    wait_for(lambda: int(stats(box)["lease_left_ms"]) < 3599000, "the lease to run")
    before = stats(box)
    shared_node.ok("renew", box.name)
    after = stats(box)
    assert after["uptime_ms"] + after["lease_left_ms"] > (
        before["uptime_ms"] + before["lease_left_ms"] + 900)
    update(box, "--lease", "1s")
    assert (box.wait()["cause"], box.wait()["code"]) == ("lease", 137)
    shared_node.ctl("stats", box.name).refused("not running")
    assert 'sandboxd_exits_total{cause="lease"} 1\n' in shared_node.ok("metrics")

    update(box, "--lease", "1h", "--disk-iops", "100", "--disk-bandwidth", "4M/s")
    shared_node.ok("start", box.name)
    assert duration(box, "dd if=/dev/zero of=/f bs=4k count=150 oflag=direct") > 1.3
    assert duration(box, "dd if=/dev/zero of=/f bs=1M count=6 conv=fsync") > 1.1
    assert duration(box, "dd if=/dev/zero of=/m/f bs=4k count=150") > 1.3
    assert duration(box, "dd if=/dev/zero of=/m/f bs=1M count=6") > 1.1
    hits(box, "disk_iops")
    hits(box, "disk_bandwidth")

    update(box, "--timeout", "1s")
    assert (box.wait()["cause"], box.wait()["code"]) == ("timeout", 124)


@pytest.mark.root
@pytest.mark.slow
def test_a_spent_quota_holds_up_neither_revocation_nor_kill(node: Node, tmp_path: Path) -> None:
    box = node.create("spinner", "--memory", "256M", "--mount", f"{tmp_path}:/m:rw",
                      script="while :; do echo >>/m/log; done & while :; do :; done")
    wait_for((tmp_path / "log").exists, "the first write")
    update(box, "--cpus", "0.01")
    wait_for(lambda: "cpus" in stats(box)["hits"], "throttling")
    facts = box.inspect()
    assert facts["id"] not in Path(f"/proc/{facts['shim_pid']}/cgroup").read_text()
    node.ok("revoke", box.name, "--mount", f"{tmp_path}:/m:rw")
    assert "sandbox-broker" not in node.processes().values()
    node.ok("rm", "-f", box.name)
    assert hits(box, "cpus")[0]["limit"] == 0.01


@pytest.mark.root
@pytest.mark.slow
def test_without_a_cgroup_what_needs_one_is_refused(build_copy: Path, busybox_root: Path) -> None:
    with closing(Node(build_copy, NOBODY)) as node:
        node.ok("image", "import", busybox_root, "busybox")
        box = node.create("rootless")
        node.ctl("update", box.name, "--cpus", "0.5").refused("it has no cgroup")
        node.run("true", "--cpus", "0.5").refused("cannot enforce")
        update(box, "--connections", "3")
        assert stats(box)["memory"] > 16 * MIB and stats(box)["cpu_us"] > 0


@pytest.fixture(scope="module")
def networked(tmp_path_factory: pytest.TempPathFactory) -> Iterator[tuple[Lab, Box]]:
    with Lab(tmp_path_factory.mktemp("lab")) as lab, closing(LabNode(lab)) as node:
        yield lab, node.create("networked", "--allow", f"{SERVER4}:1024-65535",
                               "--allow", f"{SERVER4}:1024-65535/udp",
                               "--net-bandwidth", "512K/s")


@pytest.mark.root
def test_flows_share_the_bandwidth(networked: tuple[Lab, Box]) -> None:
    lab, box = networked
    source = lab.tcp(lambda connection: connection.sendall(bytes(200 * KIB))).port
    assert duration(box, f"for i in 1 2 3 4; do netprobe drink tcp {SERVER4} {source} & done;"
                         " wait") > 1.4
    assert stats(box)["net_received"] == 800 * KIB
    assert duration(box, f"for i in $(seq 12); do netprobe echo udp {SERVER4} {lab.udp().port}"
                         " 60000 || exit; done") > 1.1
    hits(box, "net_bandwidth")


@pytest.mark.root
def test_a_flood_leaves_other_flows_their_turn(networked: tuple[Lab, Box]) -> None:
    lab, box = networked
    received = [0]

    def count(connection: socket.socket) -> None:
        while data := connection.recv(MIB):
            received[0] += len(data)

    start = time.monotonic()
    flood = box.start(f"netprobe pour tcp {SERVER4} {lab.tcp(count).port} {16 * MIB}")
    wait_for(lambda: received[0] > 256 * KIB, "the flood")
    assert box.sh(f"netprobe echo tcp {SERVER4} {lab.tcp().port} 1000").ok() == "echoed\n"
    assert received[0] <= 512 * KIB * (time.monotonic() - start + 0.1) < 16 * MIB
    update(box, "--net-bandwidth", "1G/s")
    finish(flood).ok()
    wait_for(lambda: received[0] == 16 * MIB, "all of it")


@pytest.mark.root
@pytest.mark.slow
@pytest.mark.plain
def test_a_full_guest_survives_uploads_that_stall(networked: tuple[Lab, Box]) -> None:
    lab, other = networked
    server = lab.tcp(lambda connection: time.sleep(60))
    box = other.node.create("stalled", "--memory", "192M", "--allow", f"{SERVER4}:{server.port}")
    box.sh("dd if=/dev/zero of=/cached bs=1M count=200").ok()
    box.start(f"echo 4096 65536 65536 >/proc/sys/net/ipv4/tcp_wmem; for i in $(seq 40); do"
              f" netprobe pour tcp {SERVER4} {server.port} {1 << 30} & done; wait")
    wait_for(lambda: len(server.reached) == 40, "the flows")
    time.sleep(3)
    figures = stats(box)
    assert 2 * MIB < figures["shim_memory"] and figures["memory"] <= 192 * MIB * 1.05
    assert "memory" not in figures["hits"]


@pytest.mark.root
def test_connections(networked: tuple[Lab, Box]) -> None:
    lab, box = networked
    box.node.ok("revoke", box.name, "--allow", f"{SERVER4}:1024-65535/udp")
    wait_for(lambda: int(stats(box)["connections"]) == 0, "earlier flows to end")
    update(box, "--connections", "5")
    result = box.sh(f"netprobe many tcp {SERVER4} {lab.tcp().port} 20")
    assert result.out == "5\n" and "--connections" in result.err
    hits(box, "connections")
