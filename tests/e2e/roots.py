"""Root filesystems for test images. Run as a program, it fills the cache ahead of the tests."""

import fcntl
import hashlib
import os
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[2]
CACHE = Path(os.environ.get("SANDBOXD_CACHE")
             or Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "sandboxd")
DEBIAN_SUITE = "bookworm"
DEBIAN_PACKAGES = ["ca-certificates", "curl", "git", "make", "openssh-client", "python3",
                   "python3-pip", "sqlite3"]


def cached(name: str, key: str, make: Callable[[Path], Path]) -> Path:
    """What `make` built in a scratch folder, once for this key however many tests ask at once."""
    path = CACHE / "tests" / f"{hashlib.sha256(key.encode()).hexdigest()[:16]}-{name}"
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(f"{path}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not path.exists():
            with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
                make(Path(scratch)).rename(path)
    return path


def make_busybox(folder: Path) -> Path:
    """Has the users root and nobody."""
    subprocess.run([REPOSITORY / "packaging/busybox-root", folder], check=True)
    return folder


def apt_mirror() -> str:
    mirrors = subprocess.check_output(
        ["apt-get", "indextargets", "--format", "$(REPO_URI)", "Origin: Debian", "Label: Debian"],
        text=True).split()
    assert mirrors, "apt knows no Debian mirror; run apt-get update"
    return mirrors[0]


def apt_proxy() -> dict[str, str]:
    """debootstrap does not read apt's settings."""
    proxy = subprocess.check_output(
        ["apt-config", "dump", "--format", "%v", "Acquire::http::Proxy"], text=True)
    return {"http_proxy": proxy} if proxy.startswith("http") else {}


def bootstrap(scratch: Path) -> Path:
    root = scratch / "root"
    # Its mounts end with the namespace, so removing the scratch folder never reaches through one.
    result = subprocess.run(
        ["unshare", "--mount", "debootstrap", "--variant=minbase",
         "--include=" + ",".join(DEBIAN_PACKAGES), DEBIAN_SUITE, str(root), apt_mirror()],
        env={**os.environ, **apt_proxy(), "PATH": "/usr/sbin:/usr/bin:/sbin:/bin"},
        stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    assert result.returncode == 0, result.stdout[-2000:]
    for unused in ("var/cache/apt", "var/lib/apt/lists", "usr/share/doc", "usr/share/locale"):
        shutil.rmtree(root / unused, ignore_errors=True)
    subprocess.run(["tar", "--numeric-owner", "-C", root, "-cf", scratch / "root.tar", "."],
                   check=True)
    return scratch / "root.tar"


def debian_tarball() -> Path:
    """A debootstrap root with DEBIAN_PACKAGES. Making it needs root."""
    return cached("debian.tar", " ".join([DEBIAN_SUITE, *DEBIAN_PACKAGES]), bootstrap)


if __name__ == "__main__":
    print(debian_tarball())
