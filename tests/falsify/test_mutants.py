"""With a guard taken out, the self-test must say that the host is exposed."""

import re
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

from mutants import MONITOR_MUTANTS, MUTANTS, Mutant, begin
from selftests import Report, User, installation, needs_root

pytestmark = pytest.mark.plain


def each(mutants: list[Mutant]) -> pytest.MarkDecorator:
    return pytest.mark.parametrize("mutant", [
        pytest.param(mutant, id=mutant.name, marks=() if mutant.sampled else pytest.mark.slow)
        for mutant in mutants])


def run(mutant: Mutant, scratch: Path) -> Report:
    with installation() as copy:
        mutant.build(copy, scratch)
        for _ in range(mutant.tries):
            # The guards that are taken out of a backend are QEMU's.
            with closing(User(copy, backend="qemu")) as user:
                report = user.selftest(*mutant.exposes.split())
            if report.status != 0:
                break
        return report


def test_every_mutant_still_fits_the_source() -> None:
    for mutant in MUTANTS + MONITOR_MUTANTS:
        assert mutant.sources()


@needs_root
@each(MUTANTS)
def test_a_missing_guard_is_exposed(mutant: Mutant, tmp_path: Path) -> None:
    report = run(mutant, tmp_path)
    assert sorted(report.having("exposed")) == sorted(mutant.exposes.split()), report.checks
    assert (report.status, report.document["verdict"]) == (1, "exposed")


@each(MONITOR_MUTANTS)
def test_a_missing_guard_of_the_monitors_fails_its_tests(mutant: Mutant, tmp_path: Path) -> None:
    [program] = mutant.build(tmp_path, tmp_path)
    log = subprocess.run([program], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True,
                         timeout=60).stdout
    # The rig aborts at some faults, so a test that fails may not say so.
    begun, passed = (set(re.findall(rf"\[ +{word} +\] (\w+)", log)) for word in ("RUN", "OK"))
    assert passed and set(mutant.exposes.split()) <= begun - passed, log


@pytest.mark.slow
def test_a_product_that_refuses_everything_does_not_pass(tmp_path: Path) -> None:
    """Nothing is reached, but neither is what was granted."""
    edit = begin("policy/decide.c", "policy_decide_address", "return (struct decision){ 0 };")
    report = run(Mutant("no-flows", "sandbox-shim", [edit], "authority/network"), tmp_path)
    [[reason]] = report.having("inconclusive").values()
    assert reason.startswith("this control did not fire: once it is granted")
    assert (report.status, report.document["verdict"]) == (1, "inconclusive")
