"""Every goal is proved, nothing is proved for want of a case, and a bug does not get through."""

import re
import subprocess
from pathlib import Path

import pytest

from bugs import IN_CODE, IN_MODEL, IN_STATEMENT, Bug
from spin import MODEL, search
from wp import PROOFS, REPOSITORY, Outcome, Prover

each_proof = pytest.mark.parametrize("name", PROOFS)


def each_bug(bugs: list[Bug]) -> pytest.MarkDecorator:
    return pytest.mark.parametrize("bug", [
        pytest.param(bug, id=bug.name, marks=[] if bug.always else [pytest.mark.slow])
        for bug in bugs])


def assert_proved(outcome: Outcome) -> None:
    assert not outcome.failed
    assert not outcome.warnings
    assert outcome.goals > 0
    print(outcome.log[outcome.log.rindex("Proved goals"):])


@each_proof
def test_the_code_meets_its_contracts(name: str, tmp_path: Path) -> None:
    prover = Prover(PROOFS[name], tmp_path)
    assert_proved(prover.prove(prover.functions()))


def test_the_lemmas_hold(tmp_path: Path) -> None:
    assert_proved(Prover(PROOFS["policy"], tmp_path).prove_lemmas())


@each_proof
def test_nothing_else_is_assumed(name: str, tmp_path: Path) -> None:
    proof = PROOFS[name]
    prover = Prover(proof, tmp_path)
    # The one call is inside guest_once_copy.
    assert prover.symbols("U") == ({"memcpy"} if proof.assumed else set())
    assert set(proof.assumed) <= prover.symbols("t")
    for file in prover.run("gcc", "-MM", *prover.flags, prover.unit).split()[2:]:
        text = "" if file == "\\" else Path(file).read_text()
        for annotation in re.findall(r"/\*@.*?\*/|//@[^\n]*", text, re.S):
            assert not re.search(r"\b(axiom|axiomatic|admit)\b", annotation), file
            assert file.removeprefix(f"{REPOSITORY}/") in (
                *proof.sources, *proof.headers, "runtime/vmm/guest_once.h")
    page = (REPOSITORY / "docs/assurance.md").read_text()
    assert all(f"`{function}`" in page for function in proof.assumed)


@pytest.mark.parametrize("name", ["link", "monitor"])
def test_no_precondition_is_false(name: str, tmp_path: Path) -> None:
    prover = Prover(PROOFS[name], tmp_path)
    assert_proved(prover.smoke(prover.functions(), "-wp-no-smoke-dead-code",
                               "-wp-no-smoke-dead-call", "-wp-no-smoke-dead-loop"))


def test_nor_is_any_of_the_policys_three(tmp_path: Path) -> None:
    assert_proved(Prover(PROOFS["policy"], tmp_path).smoke(["cover_remove", "close_gap", "move"]))


@pytest.mark.slow
@each_proof
def test_no_code_is_dead_to_the_prover(name: str, tmp_path: Path) -> None:
    prover = Prover(PROOFS[name], tmp_path)
    assert_proved(prover.smoke(prover.functions()))


def test_a_false_precondition_is_noticed(tmp_path: Path) -> None:
    Bug("", "common/frame.c", "start <= length", "start <= length < start", "").plant(tmp_path)
    assert Prover(PROOFS["link"], tmp_path).smoke(["take_data"]).failed


@each_bug(IN_CODE)
def test_a_bug_in_the_code_fails_its_proof(bug: Bug, tmp_path: Path) -> None:
    bug.plant(tmp_path)
    function, goals = bug.caught_by.split()
    proof, = (proof for proof in PROOFS.values() if bug.file in proof.sources)
    assert Prover(proof, tmp_path).prove([function], f"-wp-prop={goals}").failed


@each_bug(IN_STATEMENT)
def test_a_bug_in_the_statement_fails_its_lemma(bug: Bug, tmp_path: Path) -> None:
    bug.plant(tmp_path)
    [goal] = Prover(PROOFS["policy"], tmp_path).prove_lemmas().failed
    assert bug.caught_by in goal


def test_the_model_holds_in_every_state(tmp_path: Path) -> None:
    found = search(REPOSITORY / MODEL, tmp_path)
    assert not found.violated, f"for the steps: cd {tmp_path} && ./pan -r"
    assert not found.unreached
    print(found.states, "states")


@each_bug(IN_MODEL)
def test_a_bug_in_the_model_is_found(bug: Bug, tmp_path: Path) -> None:
    assert bug.caught_by in (search(bug.plant(tmp_path), tmp_path).violated or "")


def test_the_model_names_functions_that_exist() -> None:
    comments = re.findall(r"/\*.*?\*/", (REPOSITORY / MODEL).read_text(), re.S)
    cited = set(re.findall(r"\b[a-z]+(?:_[a-z]+)+\b", " ".join(comments)))
    source = "".join(file.read_text() for folder in ("daemon", "runtime")
                     for file in (REPOSITORY / folder).rglob("*.c"))
    assert cited and cited <= set(re.findall(r"^\w.*?\b(\w+)\(", source, re.M))


def test_the_manual_has_the_right_sizes() -> None:
    printed = subprocess.check_output([Path(__file__).with_name("size")], text=True)
    page = (REPOSITORY / "docs/assurance.md").read_text()
    for name in PROOFS:
        real = re.findall(rf"^  {name} +(\d+) +(\d+)", printed, re.M)[0]
        said = re.findall(rf"^\| {name} \| (\d+) \| (\d+) \|", page, re.M)[0]
        assert list(map(int, said)) == pytest.approx(list(map(int, real)), rel=0.1), name
    for label in ("Model", "Tested, not proved", "In the guest, untrusted"):
        [lines] = re.findall(rf"^{label} +(\d+)", printed, re.M)
        [stated] = re.findall(rf"^\| {label} \| ([\d,]+) \|", page, re.M)
        assert int(stated.replace(",", "")) == pytest.approx(int(lines), rel=0.1), label
