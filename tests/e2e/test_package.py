"""The Debian package, under lintian, and in the lab with a real systemd. One boot serves all."""

import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

import lab
from archives import BUILD
from installing import SOURCE

pytestmark = [pytest.mark.plain, pytest.mark.slow, pytest.mark.timeout(1800)]

# The lab's root is an overlay in its memory. Of this machine's units and state it shows none.
BOOT = r"""
for folder in /lib/systemd/system /etc/systemd /usr/lib/systemd/user /var/lib/systemd; do
    mount -t tmpfs none $folder
done
mkdir /etc/systemd/system
rm -rf /usr/sbin/policy-rc.d /etc/dpkg/dpkg.cfg.d /var/lib/sandboxd /etc/sandboxd
for target in sysinit basic sockets shutdown default; do
    printf '[Unit]\nDefaultDependencies=no\n' |
        tee /lib/systemd/system/$target.target >/usr/lib/systemd/user/$target.target
done
unit() { printf '[Unit]\nDefaultDependencies=no\n%b\n' "$2" >"/lib/systemd/system/$1"; }
unit person.service '[Service]\nType=notify\nUser=person\nDelegate=yes\nRuntimeDirectory=user/61234
Environment=XDG_RUNTIME_DIR=/run/user/61234\nExecStart=/lib/systemd/systemd --user'
unit test.service 'SuccessAction=exit-force\nFailureAction=exit-force
[Service]\nType=oneshot\nExecStart=/bin/bash /run/test\nStandardOutput=file:/run/output'
echo person:x:61234:61234::/run/person:/bin/sh >>/etc/passwd
install -d -o 61234 /run/person
chmod 666 /dev/kvm
container=lab unshare --pid --fork --mount-proc /lib/systemd/systemd --system \
    --unit=test.service >/dev/null 2>&1
cat /run/output
"""

TEST = r"""
section() { printf '\n=== %s\n' "$1"; }
daemon() { systemctl show --value -p MainPID sandboxd.service; }
ceilings() {
    local vmm=$("$@" sandboxctl inspect up | grep -oP 'vmm_pid": \K\d+')
    limits=/sys/fs/cgroup$(cut -d: -f3 "/proc/$vmm/cgroup")/cpu.max
}
add() { dpkg --no-triggers --force-unsafe-io -i "$1" 2>&1 | grep -iE 'error|warning|fail'; }
cp -a "$root" /run/root
cp "$packages"/*.deb /run/
mount -t tmpfs none "$build"
mount -t tmpfs none "$source"

section install
add /run/sandboxd_1_amd64.deb
systemctl is-enabled sandboxd.socket
systemctl is-active sandboxd.socket sandboxd.service
section run
sandboxctl setup --backend native >/dev/null
sandboxctl image import /run/root busybox >/dev/null
sandboxctl run busybox uname -r
[ "$(pidof sandboxd)" = "$(daemon)" ] && echo activated

section outlive
sandboxctl create --name up --cpus 0.9 busybox >/dev/null
sandboxctl exec up sh -c 'echo in memory >/dev/shm/mark'
ceilings
systemctl -q stop sandboxd.service
systemctl daemon-reload
cat "$limits"
sandboxctl exec up cat /dev/shm/mark
kill -9 "$(daemon)"
sandboxctl exec up cat /dev/shm/mark
section on-demand
systemctl stop sandboxd.socket
sandboxctl ls -q
systemctl start sandboxd.socket
sandboxctl exec up cat /dev/shm/mark
[ "$(pidof sandboxd)" = "$(daemon)" ] && echo activated

section upgrade
before=$(daemon)
add /run/sandboxd_2_amd64.deb
sandboxctl exec up cat /dev/shm/mark
[ "$before" != "$(daemon)" ] && readlink "/proc/$(daemon)/exe"
sandboxctl rm -f up

section rootless
person() {
    setpriv --reuid 61234 --regid 61234 --clear-groups --reset-env \
        env XDG_RUNTIME_DIR=/run/user/61234 "$@"
}
systemctl start person.service
person systemctl --user -q enable --now sandboxd.socket
person sandboxctl setup --backend native >/dev/null
person sandboxctl image import /run/root busybox >/dev/null
person sandboxctl create --name up --cpus 0.9 busybox >/dev/null
ceilings person
person systemctl --user -q stop sandboxd.service
cat "$limits"
person sandboxctl exec up echo still up
person sandboxctl rm -f up
person systemctl --user stop sandboxd.socket

section purge
dpkg --no-triggers --force-unsafe-io --purge sandboxd >/dev/null
pidof sandboxd sandbox-shim
ls -d /usr/lib/sandboxd /etc/systemd/system/*/sandboxd.* /var/lib/sandboxd/audit 2>/dev/null
"""


@pytest.fixture(scope="module")
def packages(tmp_path_factory: pytest.TempPathFactory) -> Path:
    if not shutil.which("dh"):
        pytest.skip("needs debhelper")
    folder = tmp_path_factory.mktemp("packages")
    for version in "12":
        subprocess.run(["env", f"DEB_VERSION={version}", "DPKG_DEB_COMPRESSOR_TYPE=gzip",
                        SOURCE / "packaging/build-deb", BUILD, folder], check=True)
    return folder


def test_lintian(packages: Path) -> None:
    if not shutil.which("lintian"):
        pytest.skip("needs lintian")
    said = subprocess.run(["lintian", "--allow-root", "--fail-on", "error,warning",
                           packages / "sandboxd_1_amd64.deb"],
                          capture_output=True, text=True)
    assert said.returncode == 0, said.stdout + said.stderr


@pytest.fixture(scope="module")
def seen(packages: Path, busybox_root: Path) -> dict[str, list[str]]:
    names = {"root": busybox_root, "packages": packages, "source": SOURCE, "build": BUILD.resolve()}
    test = "".join(f"{name}={shlex.quote(str(path))}\n" for name, path in names.items()) + TEST
    output = lab.run(f"echo {shlex.quote(test)} >/run/test\n{BOOT}", 1500).ok()
    before, *sections = (section.partition("\n") for section in output.split("\n=== "))
    assert not "".join(before), output
    return {name: text.splitlines() for name, _, text in sections}


def test_the_socket_starts_the_daemon_and_a_task_runs(seen: dict[str, list[str]]) -> None:
    assert seen["install"] == ["enabled", "active", "inactive"]
    assert seen["run"][0].endswith("-sandboxd") and seen["run"][1:] == ["activated"]


def test_a_sandbox_and_its_ceilings_outlive_the_service(seen: dict[str, list[str]]) -> None:
    assert seen["outlive"] == ["90000 100000", "in memory", "in memory"]


def test_the_socket_takes_over_from_a_daemon_on_demand(seen: dict[str, list[str]]) -> None:
    assert seen["on-demand"] == ["up", "in memory", "activated"]


def test_an_upgrade_replaces_the_daemon_and_no_sandbox(seen: dict[str, list[str]]) -> None:
    assert seen["upgrade"] == ["in memory", "/usr/bin/sandboxd"]


def test_a_users_own_unit_gives_sandboxes_a_cgroup(seen: dict[str, list[str]]) -> None:
    assert seen["rootless"] == ["90000 100000", "still up"]


def test_a_purge_leaves_only_the_state(seen: dict[str, list[str]]) -> None:
    assert seen["purge"] == ["/var/lib/sandboxd/audit"]
