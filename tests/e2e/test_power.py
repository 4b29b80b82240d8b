"""
Cuts the KVM lab's power while sandboxes come and go on its disk.

Each boot ends with a cut, and the next recovers from it. A boot takes far longer than a check, so
the lab is also frozen at moments before that, and its disk copied as a cut would have left it.
"""

import os
import random
import re
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest

import lab
from aftermath import MISCHIEF, Files, check, mounted
from auditing import configure
from harness import Node, threads, wait_for

pytestmark = [pytest.mark.root, pytest.mark.plain, pytest.mark.slow]

CUTS = 50
# With 1, each of the cuts ends a boot.
CUTS_PER_BOOT = int(os.environ.get("SANDBOXD_CUTS_PER_BOOT", "8"))
# On a busy machine the lab may get only a small share of a CPU.
PATIENCE = 3000

WORKLOAD = r"""
mount -t ext4 -o commit=600 /dev/vda "$disk" && echo ready || exit
ack() { echo "ack $*"; }
sandboxctl audit verify >/dev/null || echo "FAULT: the log does not verify"
for name in $(sandboxctl ls -q); do sandboxctl rm -f "$name" >/dev/null && ack remove "$name"; done

for ((i = 0; ; i++)); do
    sandboxctl run --name "big-$boot-$i" --memory 900G busybox 2>&1 | grep -q memory &&
        ack refusal "big-$boot-$i"
    sleep 1
done &
for ((i = 0; ; i++)); do
    name=task-$boot-$i
    sandboxctl run --name "$name" --memory 128M $flags busybox sh -c "$mischief" "$name" &&
        ack exit "$name"
done &
for ((i = 0; ; i++)); do
    name=kept-$boot-$i
    sandboxctl create --name "$name" --memory 128M --volume data:/v --workspace "$project" \
        $flags busybox >/dev/null && ack launch "$name" &&
        sandboxctl exec "$name" sh -c "echo x >/workspace/kept; $mischief" "$name" &&
        ack exec "$name" &&
        sandboxctl revoke "$name" --mount /out >/dev/null && ack revoke "$name" &&
        sandboxctl stop "$name" >/dev/null && ack exit "$name"
    sandboxctl rm -f "$name" >/dev/null && ack remove "$name" && echo cycle
done
"""


@dataclass
class Cut:
    image: Path
    said: str  # all that the lab had printed in this boot


class Boot:
    """Moments are in the lab's own CPU time, so that they do not depend on the machine's load."""

    def __init__(self, process: subprocess.Popen[bytes], folder: Path, image: Path) -> None:
        self.process, self.output, self.image = process, folder / "output", image
        wait_for(lambda: "ready" in self.said(), "the lab to boot", PATIENCE)
        self.start = self.cpu_seconds()

    def said(self) -> str:
        text = self.output.read_text(errors="replace") if self.output.exists() else ""
        assert self.process.poll() in (None, -signal.SIGKILL), (
            text + self.output.with_name("console").read_text(errors="replace"))
        return text[:text.rfind("\n") + 1]

    def cpu_seconds(self) -> float:
        fields = Path(f"/proc/{self.process.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def is_frozen(self) -> bool:
        return all(status["State"][0] == "T" for status in threads(self.process.pid).values())

    def cut(self, moment: float, copy: Path, final: bool) -> Cut:
        wait_for(lambda: self.said() and self.cpu_seconds() - self.start >= moment,
                 "the moment", PATIENCE)
        if final:
            self.process.kill()
            self.process.wait()
        else:
            self.process.send_signal(signal.SIGSTOP)
            wait_for(self.is_frozen, "the lab to freeze")
        subprocess.run(["cp", "--sparse=always", self.image, copy], check=True)
        cut = Cut(copy, self.said())
        self.process.send_signal(signal.SIGCONT)
        return cut


@contextmanager
def boot(node: Node, files: Files, image: Path, number: int) -> Iterator[Boot]:
    settings = {"PATH": f"{node.build}/bin:/usr/sbin:/usr/bin", "SANDBOXD_HOME": node.home,
                "TMPDIR": files.top, "disk": node.scratch.parent, "boot": number,
                "project": files.project, "flags": " ".join(files.flags), "mischief": MISCHIEF}
    script = "".join(f"export {name}='{value}'\n" for name, value in settings.items()) + WORKLOAD
    with (tempfile.TemporaryDirectory(dir=image.parent) as folder,
          Path(folder, "console").open("wb") as console,
          subprocess.Popen([*lab.machine(script, Path(folder)),
                            "-drive", f"file={image},format=raw,if=virtio"],
                           stdin=subprocess.DEVNULL, stdout=console, stderr=console) as process):
        try:
            yield Boot(process, Path(folder), image)
        finally:
            process.kill()


def check_cut(node: Node, files: Files, said: str) -> None:
    assert "FAULT" not in said, said
    recorded = {(record["kind"], record.get("name")) for record in check(node, files)}
    acknowledged = set(re.findall(r"^ack (\S+) (\S+)$", said, re.M))
    assert acknowledged <= recorded

    listed = {sandbox["name"]: sandbox for sandbox in node.json("ls", "--json")}
    assert all(name.startswith("kept") and sandbox["status"] == "stopped"
               for name, sandbox in listed.items())
    for kind, name in acknowledged:
        if kind == "launch":
            assert (name in listed) == (("remove", name) not in recorded)
            assert [volume["name"] for volume in node.json("volume", "ls", "--json")] == ["data"]
        if kind == "revoke" and name in listed:
            grants = str(node.api("GET", f"/v1/sandboxes/{name}/grants")[1])
            assert "'/ro'" in grants and "'/out'" not in grants


def stop(node: Node) -> None:
    node.ok("shutdown")
    wait_for(lambda: not node.processes(), "the daemon to go")


@pytest.fixture
def disk() -> Iterator[Path]:
    """Where the disk is mounted, here and in the lab. tmp_path is too long for a socket."""
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder)


@pytest.mark.timeout(4 * 3600)
def test_power_cuts(busybox_root: Path, tmp_path: Path, disk: Path,
                    monkeypatch: pytest.MonkeyPatch) -> None:
    seed = int(os.environ.get("SANDBOXD_SEED", time.time()))
    print(f"SANDBOXD_SEED={seed}")
    chance = random.Random(seed)
    image = tmp_path / "disk.img"
    subprocess.run(["/sbin/mkfs.ext4", "-q", "-J", "size=8", image, "512M"], check=True)
    lab.kernel()
    with mounted(image, disk), monkeypatch.context() as patch:
        patch.setattr(tempfile, "tempdir", str(disk))
        node, files = Node(), Files(disk / "files")
        node.ok("image", "import", busybox_root, "busybox")
        configure(node, rotate_size="4K")
        stop(node)
        subprocess.run(["sync", "-f", disk], check=True)

    said, span, checked = "", 0.0, 0
    for number in range(CUTS):
        cuts: list[Cut] = []
        with boot(node, files, image, number) as lab_boot:
            # The first boot finds out how long a sandbox's life takes.
            while number == 0 and "cycle" not in lab_boot.said():
                span += chance.uniform(0, 4)
                cuts.append(lab_boot.cut(span, tmp_path / f"cut{len(cuts)}", False))
                assert span < 600, lab_boot.said()
            moments = sorted(chance.uniform(0, span) for _ in range(CUTS_PER_BOOT if number else 1))
            for moment in moments:
                final = moment == moments[-1]
                cuts.append(lab_boot.cut(moment, tmp_path / f"cut{len(cuts)}", final))
        for cut in cuts:
            with mounted(cut.image, disk):
                try:
                    check_cut(node, files, said + cut.said)
                finally:
                    stop(node)
            cut.image.unlink()
        said += cuts[-1].said
        checked += len(moments)
        print(f"boot {number}: {len(cuts)} cuts in {span:.0f} s; {said.count('ack ')} promises")
        if checked >= CUTS:
            break

    print(*{line for line in said.splitlines() if not line.startswith("ack ")}, sep="\n")
    assert {*re.findall(r"^ack (\S+)", said, re.M)} == {
        "refusal", "launch", "exec", "revoke", "exit", "remove"}
    with mounted(image, disk), closing(node):
        node.run("echo written >/v/file", "--volume", "data:/v").ok()
    image.unlink()
