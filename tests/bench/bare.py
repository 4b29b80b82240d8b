"""The peer: bare QEMU, with the kernel and the machine options that sandboxd itself uses."""

import re
import shutil
import socket
import subprocess
import time
from pathlib import Path

from harness import MIB, PATIENCE, Box

# Options that name descriptors. The peer has empty disks, and consoles of its own.
REPLACED = ("-add-fd", "-drive", "-chardev", "-mon", "-kernel", "-initrd", "-append")
SEND_BUFFER = 512 * 1024  # as sandboxd gives its own QEMU


class Bare:
    def __init__(self, model: Box, pump: Path) -> None:
        """Takes its options from the command line of this sandbox's VMM."""
        words = Path(f"/proc/{model.inspect()['vmm_pid']}/cmdline").read_text().split("\0")[:-1]
        self.pump = pump
        folder = model.node.scratch / "bare"
        (folder / "dev").mkdir(parents=True)
        shutil.copy(pump, folder / "init")
        subprocess.run(["cpio", "--quiet", "-o", "-H", "newc", "-O", "initrd"], cwd=folder,
                       input=b"dev\ninit\n", check=True)

        self.kernel_line = words[words.index("-append") + 1]
        self.command = [word for before, word in zip(["", *words], words)
                        if word not in REPLACED and before not in REPLACED]
        self.command += ["-kernel", str(model.node.build / "lib/sandboxd/vmlinux"),
                         "-initrd", str(folder / "initrd"), "-chardev", "null,id=console"]
        for disk in re.findall(r"drive=(\w+)", " ".join(self.command)):
            self.command += ["-drive", f"if=none,id={disk},driver=null-co,size=0"]

    def boot_seconds(self) -> float:
        """From QEMU's start to its exit, with an init that does nothing."""
        start = time.perf_counter()
        subprocess.run([*self.command, "-chardev", "null,id=link", "-append", self.kernel_line],
                       check=True)
        return time.perf_counter() - start

    def link_rate(self, to_guest: bool, size: int = 128 * MIB) -> float:
        """Bytes a second through the console port, in one direction."""
        sent, received = (size, 0) if to_guest else (0, size)
        ours, theirs = socket.socketpair()
        with theirs:
            theirs.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, SEND_BUFFER)
            qemu = subprocess.Popen(
                [*self.command, "-chardev", f"socket,id=link,fd={theirs.fileno()}",
                 "-append", f"{self.kernel_line} -- port {sent} {received}"],
                pass_fds=[theirs.fileno()])
        with qemu, ours:
            try:
                ours.settimeout(PATIENCE)
                payload, room = bytes(1 + sent), bytearray(MIB)
                assert ours.recv(1), "the bare guest did not come up"
                start = time.perf_counter()
                ours.sendall(payload)
                while received >= 0:
                    count = ours.recv_into(room)
                    assert count, "the bare guest went away"
                    received -= count
                return size / (time.perf_counter() - start)
            finally:
                qemu.kill()
