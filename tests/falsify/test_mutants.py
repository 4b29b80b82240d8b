"""With a guard taken out, the self-test must say that the host is exposed."""

from contextlib import closing
from pathlib import Path

import pytest

from mutants import MUTANTS, Mutant, begin
from selftests import Report, User, installation, needs_root

pytestmark = pytest.mark.plain


def run(mutant: Mutant, scratch: Path) -> Report:
    with installation() as copy:
        mutant.build(copy, scratch)
        with closing(User(copy)) as user:
            return user.selftest(*mutant.exposes.split())


def test_every_mutant_still_fits_the_source() -> None:
    for mutant in MUTANTS:
        assert mutant.sources()


@needs_root
@pytest.mark.parametrize("mutant", [
    pytest.param(mutant, id=mutant.name, marks=() if mutant.sampled else pytest.mark.slow)
    for mutant in MUTANTS])
def test_a_missing_guard_is_exposed(mutant: Mutant, tmp_path: Path) -> None:
    report = run(mutant, tmp_path)
    assert sorted(report.having("exposed")) == sorted(mutant.exposes.split()), report.checks
    assert (report.status, report.document["verdict"]) == (1, "exposed")


@pytest.mark.slow
def test_a_product_that_refuses_everything_does_not_pass(tmp_path: Path) -> None:
    """Nothing is reached, but neither is what was granted."""
    edit = begin("policy/decide.c", "policy_decide_address", "return (struct decision){ 0 };")
    report = run(Mutant("no-flows", "sandbox-shim", [edit], "authority/network"), tmp_path)
    [[reason]] = report.having("inconclusive").values()
    assert reason.startswith("this control did not fire: once it is granted")
    assert (report.status, report.document["verdict"]) == (1, "inconclusive")
