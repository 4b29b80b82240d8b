"""Replays each fuzz target's seeds and corpus, in the build under test. Nothing is fuzzed."""

import subprocess
from pathlib import Path

import pytest

import fuzz
from archives import BUILD


@pytest.mark.parametrize("target", fuzz.TARGETS)
def test_the_corpus_replays(tmp_path: Path, target: str) -> None:
    inputs = fuzz.load(target, "seeds") + fuzz.load(target, "corpus")
    names = [f"/work/{path.name}" for path in fuzz.unpack(inputs, tmp_path)]
    done = subprocess.run([*fuzz.jailed(BUILD, target, tmp_path), *names], capture_output=True)
    before, _, after = done.stderr.decode(errors="replace").rpartition("running /work/")
    last = fuzz.encode(inputs[int(after.split()[0])]) if before else ""
    assert done.returncode == 0, f"{last}\n{after}"

    parsers = fuzz.parsers(after)
    assert sum(parser.runs for parser in parsers) == len(inputs), "an input names no parser"
    assert [parser.name for parser in parsers if not parser.accepted] == []
