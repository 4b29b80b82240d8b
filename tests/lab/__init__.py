"""
The KVM lab: an emulated machine whose emulated AMD-V gives it a /dev/kvm of its own.

It runs Debian's kernel with cgroup v2, on this machine's files under an overlay that takes its
writes. This machine's own /dev/kvm is never opened. Timings in it say nothing about hardware.
"""

import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from harness import Result
from roots import cached

# The series of the guest's kernel. Debian 12's default, 6.1, cannot turn io_uring off.
KERNEL_PACKAGES = r"^linux-image-6\.12\.[0-9]+\+deb12(\.[0-9]+)?-amd64$"
MODULES = ["virtio_pci", "9pnet_virtio", "9p", "overlay", "kvm-amd", "virtio_blk", "crc32c_generic",
           "ext4", "veth", "loop"]


def kernel_package() -> str:
    found = subprocess.check_output(["apt-cache", "search", "--names-only", KERNEL_PACKAGES],
                                    text=True).splitlines()
    assert found, "apt knows no Linux 6.12 image; run apt-get update"
    return max((line.split()[0] for line in found),
               key=lambda name: [int(number) for number in re.findall(r"\d+", name)])


def unpack_kernel(scratch: Path) -> Path:
    """Keeps the kernel, and the modules that the lab needs, numbered in the order of loading."""
    unpacked, kept = scratch / "unpacked", scratch / "kept"
    subprocess.run(["apt-get", "download", "-qq", "-o", "APT::Sandbox::User=root",
                    kernel_package()], cwd=scratch, check=True)
    subprocess.run(["dpkg", "-x", *scratch.glob("*.deb"), unpacked], check=True)
    [image] = unpacked.glob("boot/vmlinuz-*")
    version = image.name.removeprefix("vmlinuz-")
    if not (unpacked / "lib").exists():
        (unpacked / "lib").symlink_to("usr/lib")
    subprocess.run(["/sbin/depmod", "-b", unpacked, version], check=True)
    steps = subprocess.check_output(["/sbin/modprobe", "-d", unpacked, "-S", version,
                                     "--show-depends", "-a", *MODULES], text=True)

    (kept / "modules").mkdir(parents=True)
    image.rename(kept / "vmlinuz")
    for number, path in enumerate(dict.fromkeys(re.findall(r"^insmod (\S+)", steps, re.M))):
        (kept / f"modules/{number:02}.ko").write_bytes(
            subprocess.check_output(["xz", "--decompress", "--force", "--stdout", path]))
    return kept


def kernel() -> Path:
    return cached("lab", " ".join([KERNEL_PACKAGES, *MODULES]), unpack_kernel)


def blank_disk(folder: Path) -> list[str]:
    """Gives the lab an empty filesystem on /dev/vda. What a sandbox puts in a tmpfs is memory."""
    subprocess.run(["/sbin/mkfs.ext4", "-q", folder / "disk", "40G"], check=True,
                   stdout=subprocess.DEVNULL)
    return ["-drive", f"file={folder}/disk,format=raw,if=virtio,cache=unsafe"]


def machine(script: str, folder: Path, disk: bool = False) -> list[str | Path]:
    """QEMU's command to run a bash script as the lab's root, with its streams in folder/output."""
    root, initrd, output = (folder / name for name in ("root", "initrd", "output"))
    shutil.copytree(kernel() / "modules", root / "modules")
    shutil.copy("/bin/busybox", root)
    shutil.copy(Path(__file__).with_name("init"), root)
    (root / "script").write_text(script)
    initrd.write_bytes(subprocess.check_output("find . | cpio --quiet -o -H newc",
                                               shell=True, cwd=root))
    return ["qemu-system-x86_64", "-nodefaults", "-no-reboot", "-display", "none",
            # With a second CPU, guests of either backend deadlock or panic: see docs/kvm.md.
            "-machine", "q35", "-accel", "tcg", "-smp", "1", "-m", "4096",
            # The emulator is slow at the string instructions that erms, fsrm and rep_good select.
            "-cpu", "max,-erms,-fsrm,-mpx,-la57",
            "-kernel", kernel() / "vmlinuz", "-initrd", initrd,
            # On a busy host, the kernel's test of its timer can fail, and that is a panic.
            "-append", "console=ttyS0 quiet panic=-1 no_timer_check clearcpuid=rep_good",
            "-serial", "stdio", "-serial", f"file:{output}",
            "-virtfs", "local,path=/,mount_tag=host,security_model=none,readonly=on,"
            "multidevs=remap", *(blank_disk(folder) if disk else [])]


def run(script: str, seconds: float = 600, disk: bool = False) -> Result:
    """Runs a bash script as the lab's root. Its two streams come back as one."""
    with tempfile.TemporaryDirectory(prefix="sandboxd-lab-") as folder:
        console = subprocess.check_output(machine(script, Path(folder), disk),
                                          stdin=subprocess.DEVNULL, timeout=seconds)
        status = re.search(rb"lab status (\d+)", console)
        assert status, console.decode(errors="replace")
        return Result(int(status[1]), Path(folder, "output").read_bytes(), b"")
