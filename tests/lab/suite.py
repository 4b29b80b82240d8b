"""
Runs end-to-end tests in the lab, where they are slow. Each pass is noted in the build's folder
as it happens, and is not run again until a program changes, so a run may be stopped at any time.

Inside the lab, this module is the plugin that tells pytest so.
"""

import hashlib
import re
import shlex
import subprocess
import tempfile
import time
from pathlib import Path

import pytest

import lab
from archives import BUILD
from roots import CACHE, REPOSITORY, debian_tarball

PASSED = BUILD.resolve() / "lab-passed"
SILENCE = 1800  # seconds; more than any one test may take
failed: set[str] = set()


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    passed = Path("/run/passed").read_text().splitlines()
    config.hook.pytest_deselected(items=[item for item in items if item.nodeid in passed])
    items[:] = [item for item in items if item.nodeid not in passed]


def pytest_runtest_logreport(report: pytest.TestReport) -> None:
    if not report.passed:
        failed.add(report.nodeid)
        print(f"\n{report.outcome} {report.nodeid}\n{report.longreprtext}", flush=True)
    elif report.when == "teardown" and report.nodeid not in failed:
        print(f"\npassed {report.nodeid}", flush=True)


def record_for(backend: str) -> Path:
    digest = hashlib.sha256()
    for path in sorted([*BUILD.glob("bin/*"), *BUILD.glob("lib/sandboxd/*")]):
        digest.update(path.read_bytes() if path.is_file() else b"")
    PASSED.mkdir(exist_ok=True)
    return PASSED / f"{backend}-{digest.hexdigest()[:12]}"


def run(backend: str, arguments: list[str]) -> None:
    """The output so far is in lab-passed/BACKEND.log."""
    debian_tarball()  # the lab has no network to fetch it with
    record, log = record_for(backend), PASSED / f"{backend}.log"
    before = record.read_text() if record.exists() else ""
    script = f"""
        printf %s {shlex.quote(before)} >/run/passed
        export SANDBOXD_BUILD={shlex.quote(str(BUILD.resolve()))} SANDBOXD_BACKEND={backend}
        export SANDBOXD_SLOWNESS=7 SANDBOXD_CACHE={shlex.quote(str(CACHE))}
        chgrp 36 /dev/kvm && chmod 660 /dev/kvm
        # Nothing under /run can be granted.
        export TMPDIR=/lab-tmp
        mkdir $TMPDIR && mount /dev/vda $TMPDIR && chmod 1777 $TMPDIR
        # Tests share templates by hard links, which must stay on one filesystem.
        mkdir $TMPDIR/templates
        rm -rf "$SANDBOXD_BUILD/test-templates"
        ln -s $TMPDIR/templates "$SANDBOXD_BUILD/test-templates"
        cd {shlex.quote(str(REPOSITORY))}
        PYTHONPATH=tests:tests/e2e /usr/bin/python3 -m pytest -q -p lab.suite -p no:cacheprovider \\
            --color=no --tb=short --timeout=0 -m 'not slow' {shlex.join(arguments)}
        status=$?
        exit $((status == 5 ? 0 : status))
    """
    with tempfile.TemporaryDirectory(prefix="sandboxd-lab-") as folder:
        log.write_text("")
        Path(folder, "output").symlink_to(log)
        with subprocess.Popen(lab.machine(script, Path(folder), disk=True),
                              stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as machine:
            try:
                while machine.poll() is None:
                    assert time.time() - log.stat().st_mtime < SILENCE, f"the lab hangs; see {log}"
                    time.sleep(1)
                    output = log.read_text(errors="replace")
                    record.write_text(before + "".join(re.findall(r"^passed (.+\n)", output, re.M)))
            finally:
                machine.kill()
            console = machine.communicate()[0].decode(errors="replace")
    assert "lab status 0" in console, log.read_text(errors="replace") + console
    assert record.read_text(), "no test ran"
