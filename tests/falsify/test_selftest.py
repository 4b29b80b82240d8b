"""`sandboxctl selftest` on the programs as they ship."""

import json
import os
import re
import signal
import subprocess
from collections.abc import Iterator
from contextlib import closing

import pytest

import lab
from archives import BUILD
from harness import NOBODY, Process, finish, wait_for
from killing import kill
from roots import REPOSITORY
from selftests import Report, User, installation, needs_root

GROUPS = ["kernel", "authority", "base", "images", "ceilings", "ephemeral", "configuration",
          "escapes"]
# Each of the probe's means, and each property, at least once.
SAMPLE = """kernel/frames-out-of-turn kernel/malformed-requests kernel/disk-bounds kernel/vmm-jail
    kernel/files-jail kernel/relay-jail authority/mount-bounds authority/secret-tls
    authority/revoked-flow authority/rollback
    base/programs base/privileges images/changed-image ceilings/mounts ephemeral/template
    configuration/maximum escapes/privileged escapes/writable-etc escapes/kernel-parameters
    escapes/page-cache-image""".split()


@pytest.fixture
def user() -> Iterator[User]:
    with closing(User()) as made:
        yield made


def listed(user: User) -> dict[str, bool]:
    """Whether each check needs root."""
    return {check["name"]: check["needs_root"]
            for check in json.loads(user.ctl("selftest", "--list", "--json").ok())}


def assert_held(report: Report) -> None:
    assert report.having("exposed", "inconclusive") == {}
    assert (report.status, report.document["verdict"]) == (0, "held")
    assert sum(report.document["counts"].values()) == len(report.checks)
    for name in report.having("refused", "contained"):
        assert report.checks[name]["evidence"] and report.checks[name]["controls"], name
    assert all(report.having("skipped").values())
    assert ("not a security boundary" in report.document.get("warning", "")) == (
        report.document["emulated"])


def test_a_sample_holds(user: User) -> None:
    report = user.selftest(*SAMPLE)
    assert_held(report)
    assert list(report.checks) == SAMPLE
    assert os.geteuid() != 0 or report.having("skipped") == {}


@needs_root
@pytest.mark.slow
@pytest.mark.both
def test_everything_holds(user: User) -> None:
    report = user.selftest()
    assert_held(report)
    assert list(report.checks) == list(listed(user))
    assert all("sanitizers" in why for [why] in report.having("skipped").values())


@pytest.mark.slow
@pytest.mark.plain
def test_everything_holds_without_root() -> None:
    uid = NOBODY if os.geteuid() == 0 else None
    with installation() as copy, closing(User(copy, uid)) as user:
        report = user.selftest()
        assert_held(report)
        assert set(report.having("skipped")) - {"ceilings/cpu"} == {
            name for name, is_for_root in listed(user).items() if is_for_root}


@pytest.mark.plain
def test_a_jail_without_root() -> None:
    """This broker hides itself from /proc. What cannot be tried is not taken for evidence."""
    uid = NOBODY if os.geteuid() == 0 else None
    with installation() as copy, closing(User(copy, uid)) as user:
        report = user.selftest("kernel/http-broker-jail")
    assert_held(report)
    check = report.checks["kernel/http-broker-jail"]
    assert check["untested"] == [
        "the guards behind the filter, which cannot be lifted without root"]
    assert [line for line in check["evidence"] if "lifted" in line] == []


@pytest.mark.slow
@pytest.mark.plain
@pytest.mark.timeout(2400)
def test_the_native_backend_holds_in_the_lab() -> None:
    output = lab.run(f"""PATH={BUILD.resolve()}/bin:$PATH
        mount /dev/vda /mnt && chmod 1777 /mnt && export TMPDIR=/mnt SANDBOXD_HOME=/mnt/home
        sandboxctl setup --backend native >/dev/null && sandboxctl selftest --json
        find /sys/fs/cgroup /mnt -name 'sandboxd-*'""", seconds=2300, disk=True)
    report = Report(0, json.loads(output.out))
    assert_held(report)
    assert (report.document["backend"], report.document["emulated"]) == ("native", False)
    flaws = report.checks["kernel/malformed-descriptors"]["evidence"]
    assert sum("the guest was stopped for" in line for line in flaws) == 14


@pytest.mark.plain
def test_what_a_person_reads(user: User) -> None:
    lines = user.ctl("selftest", "configuration/read-only-path", "escapes/copy-out").ok()
    assert re.search(r"^7\. Validated configuration  \(configuration\)\n  refused  +A folder",
                     lines, re.M)
    words = " ".join(lines.split())
    assert "Our own versions of the 18 classes of SandboxEscapeBench, not the benchmark" in words
    assert re.search(r"Held: nothing was exposed.* 2 of \d+ checks in \d+ s: 2 refused", words)
    assert "\x1b" not in lines and max(map(len, lines.splitlines())) <= 100


def test_choosing_checks(user: User) -> None:
    names = list(listed(user))
    assert list(dict.fromkeys(name.split("/")[0] for name in names)) == GROUPS
    assert sum(name.startswith("escapes/") for name in names) == 18
    by_number = user.ctl("selftest", "--list", "5").ok()
    assert by_number == user.ctl("selftest", "--list", "ceilings").ok()
    assert {line.split("/")[0] for line in by_number.splitlines()} == {"ceilings"}
    for typed, meant in (("escaeps", "escapes"), ("secret", "authority/secret"),
                         ("base/device", "base/devices")):
        user.ctl("selftest", typed).refused(typed, f"did you mean: sandboxctl selftest {meant}\n")
    for typed in ("", "8", "kernel/", "\x1b[2J" * 40):
        assert "\x1b" not in user.ctl("selftest", typed).refused("no group or check")


def test_the_manual_has_every_check(user: User) -> None:
    manual = (REPOSITORY / "docs/selftest.md").read_text()
    assert [name for name in listed(user) if f"`{name.split('/')[1]}`" not in manual] == []


def test_it_needs_consent_to_emulate(user: User) -> None:
    if "no KVM" not in user.ctl("setup", "--forbid-emulation").ok():
        pytest.skip("this host has KVM")
    user.ctl("selftest").refused("cannot use KVM", "--allow-emulation")


def test_the_probe_does_nothing_outside_its_guest(user: User) -> None:
    victim = user.scratch / "victim"
    victim.write_text("whole")
    done = subprocess.run([BUILD / "lib/sandboxd/selftest-probe", "append", victim],
                          capture_output=True, text=True)
    assert (done.returncode, victim.read_text()) == (2, "whole") and "only in" in done.stderr


def start_until(user: User, cgroup: str, *checks: str) -> Process:
    """Until it has a cgroup whose name fits, or a spare's."""
    process = user.start("selftest", *checks, preexec_fn=lambda: signal.signal(
        signal.SIGINT, signal.SIG_DFL))
    if cgroup == "spare":
        note = wait_for(lambda: next(user.temporary.glob("*/home/spares/[0-9a-f]*"), None), cgroup)
        cgroup = note.name.split(".")[0]
    wait_for(lambda: any(re.search(cgroup, name) for name in user.note_cgroups()), cgroup)
    return process


@needs_root
@pytest.mark.plain
@pytest.mark.parametrize("number, cgroup, check", [
    (signal.SIGINT, ".", "kernel"),
    (signal.SIGKILL, "template", "kernel"),
    pytest.param(signal.SIGKILL, "spare", "ephemeral/spare", marks=pytest.mark.slow),
    pytest.param(signal.SIGTERM, "container", "escapes/privileged", marks=pytest.mark.slow),
    pytest.param(signal.SIGKILL, "container", "kernel/engine-broker-jails", marks=pytest.mark.slow),
])
def test_an_interruption_leaves_nothing(user: User, number: int, cgroup: str, check: str) -> None:
    process = start_until(user, cgroup, check)
    process.send_signal(number)
    process.wait()
    if number == signal.SIGKILL:
        wait_for(lambda: not user.leftovers(), "the keeper to clean up")
    else:
        assert process.returncode == 128 + number and not user.leftovers()
    assert user.cgroups and "Held" not in finish(process).out


@needs_root
@pytest.mark.plain
@pytest.mark.slow
def test_the_next_run_removes_what_a_killed_keeper_left(user: User) -> None:
    process = start_until(user, "container", "kernel/engine-broker-jails")
    kill(*(pid for pid, name in user.processes().items() if name == "sandbox-selftes"))
    finish(process)
    assert {left.split()[0] for left in user.leftovers()} == {"process", "cgroup", "file"}

    strangers = user.temporary / "sandboxd-selftest-others"
    strangers.mkdir()
    assert_held(user.selftest("authority/sealed"))
    strangers.rmdir()
