"""The engines' programs, unpacked into the cache: installing them would start services.

Run as a program, it fills the cache ahead of the tests.
"""

import os
import shutil
import subprocess
from pathlib import Path

from roots import cached

DEBIAN_PACKAGES = ["aardvark-dns", "catatonit", "containernetworking-plugins", "docker.io",
                   "iptables", "netavark", "podman", "runsc", "tini"]
CONDA_PACKAGES = ["etcd=3.4", "kubernetes-client=1.34", "kubernetes-node=1.34",
                  "kubernetes-server=1.34"]
KUBERNETES_PROGRAMS = ["etcd", "kube-apiserver", "kube-controller-manager", "kube-proxy",
                       "kube-scheduler", "kubectl", "kubelet"]


def call(*command: str | Path, **env: str) -> None:
    result = subprocess.run(command, env={**os.environ, **env}, stdout=subprocess.PIPE,
                            stderr=subprocess.STDOUT, text=True)
    assert result.returncode == 0, result.stdout[-2000:]


def unpack_debian(scratch: Path) -> Path:
    root = scratch / "root"
    for folder in ("archives/partial", "root/etc", "root/usr/sbin"):
        (scratch / folder).mkdir(parents=True)
    call("apt-get", "install", "--download-only", "--no-install-recommends", "--yes",
         "-o", f"Dir::Cache::archives={scratch}/archives", "-o", "Debug::NoLocking=true",
         "-o", "APT::Sandbox::User=root", "-o", "Acquire::Retries=3", *DEBIAN_PACKAGES)
    for package in scratch.glob("archives/*.deb"):
        call("dpkg", "--extract", package, root)

    # What a merged /usr and the packages' own scripts would have done.
    for folder in ("bin", "lib", "sbin"):
        if (root / folder).exists():
            call("cp", "--archive", root / folder, root / "usr")
    for family in ("iptables", "ip6tables"):
        for verb in ("", "-restore", "-save"):
            (root / f"usr/sbin/{family}{verb}").symlink_to(f"{family}-nft{verb}")
    return root


def debian() -> Path:
    """Has `etc` and `usr`, with what this machine lacks of DEBIAN_PACKAGES."""
    return cached("engines", " ".join(DEBIAN_PACKAGES), unpack_debian)


def unpack_kubernetes(scratch: Path) -> Path:
    call("micromamba", "create", "--yes", "--root-prefix", scratch / "mamba", "--prefix",
         scratch / "env", "--override-channels", "--channel", "conda-forge", *CONDA_PACKAGES,
         CONDA_PKGS_DIRS=str(scratch / "packages"), MAMBA_REGISTER_ENVS="false")
    (scratch / "bin").mkdir()
    for name in KUBERNETES_PROGRAMS:
        shutil.copy(scratch / "env/bin" / name, scratch / "bin")
    return scratch / "bin"


def kubernetes() -> Path:
    """A folder of KUBERNETES_PROGRAMS. It needs micromamba, since Debian has only the client."""
    return cached("kubernetes", " ".join(CONDA_PACKAGES), unpack_kubernetes)


if __name__ == "__main__":
    print(debian())
