"""What is proved, and how Frama-C's WP is run on it. The files are those that the build uses."""

import os
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[2]

# The prover counts its own steps, so a busy machine gives the same answers as an idle one.
STEPS = 300_000
SMOKE_STEPS = 10_000
PATIENCE = 600  # seconds for one goal; only a hang takes this long

# Of goals. Smoke tests can be chosen only by leaving all of these out.
KINDS = "requires ensures assigns invariant variant terminates assert lemma".split()


@dataclass(frozen=True)
class Proof:
    sources: tuple[str, ...]  # every function in them is proved, and all that those call
    headers: tuple[str, ...]  # with their contracts
    options: tuple[str, ...]
    assumed: tuple[str, ...] = ()  # functions whose contract is taken on trust


PROOFS = {
    "policy": Proof(
        ("policy/core.c", "policy/match.c", "policy/cover.c", "policy/permit.c"),
        ("policy/statement.h", "policy/cover.h"),
        ("-rte-no-mem", "-no-warn-invalid-bool")),
    "link": Proof(
        ("common/frame.c", "common/wire.c"),
        ("common/frame.h", "common/little.h"),
        ("-wp-model", "Typed+ref", "-wp-definitions-terminate")),
    "monitor": Proof(
        ("runtime/vmm/guest_memory.c", "runtime/vmm/virtq.c", "runtime/vmm/block_order.c"),
        ("runtime/vmm/guest_memory.h", "runtime/vmm/virtq.h", "runtime/vmm/block_order.h",
         "common/little.h"),
        ("-wp-model", "Typed+ref+cast", "-wp-definitions-terminate"),
        ("guest_once_copy", "guest_once_load16", "guest_once_store16")),
}

# Any other warning may mean that WP has passed over something, and fails the proof.
HARMLESS = re.compile("|".join([
    r"Cast with incompatible pointers types \(source: [su]int8\*\) \(target: [su]int8\*\)",
    r"guest_once\.h.* Clobber list contains \"memory\"",
    r"Missing terminates clause for \w+, populates 'terminates \\true'",
    r"Neither code nor specification for function __builtin_unreachable",
    r"-wp-rte can annotate (memory access|invalid bool value) because",
    r"Missing RTE guards",
]))


@dataclass
class Outcome:
    goals: int
    failed: list[str]
    warnings: list[str]
    log: str


class Prover:
    """One proof, in a folder of its own. A file in that folder stands in for the repository's."""

    def __init__(self, proof: Proof, folder: Path) -> None:
        self.proof = proof
        self.folder = folder
        self.unit = folder / "unit.c"
        self.unit.write_text("".join(f'#include "{name}"\n' for name in proof.sources))
        # Frama-C puts -I. first, so a plain -I would never find a header that stands in.
        self.flags = ["-D_GNU_SOURCE", f"-iquote{folder}", f"-I{REPOSITORY}"]

    def run(self, *command: str | Path) -> str:
        done = subprocess.run(command, cwd=REPOSITORY, text=True, stdout=subprocess.PIPE,
                              stderr=subprocess.STDOUT,
                              env={**os.environ, "WHY3CONFIG": str(self.folder / "why3.conf")})
        assert done.returncode == 0, done.stdout[-4000:]
        return done.stdout

    def symbols(self, kinds: str) -> set[str]:
        """As the compiler sees it: "tT" for the functions that it has, "U" for those it lacks."""
        compiled = self.folder / "unit.o"
        self.run("gcc", "-O0", "-fno-builtin", "-fno-stack-protector", *self.flags, "-c", "-o",
                 compiled, self.unit)
        rows = [line.split() for line in self.run("nm", "-P", compiled).splitlines()]
        return {row[0] for row in rows if row[1] in kinds}

    def functions(self) -> list[str]:
        return sorted(self.symbols("tT") - set(self.proof.assumed))

    def wp(self, steps: int, *options: str) -> Outcome:
        self.run("why3", "config", "detect")
        multiarch = self.run("gcc", "-print-multiarch").strip()
        flags = [*self.flags, "-include", str(Path(__file__).with_name("gcc.h")),
                 "-idirafter/usr/include", f"-idirafter/usr/include/{multiarch}"]
        log = self.run(
            "frama-c", "-c11", "-machdep", "gcc_x86_64", f"-cpp-extra-args={' '.join(flags)}",
            self.unit, "-wp", "-wp-rte", "-wp-prover", "cvc4", "-wp-par", "1",
            "-wp-steps", str(steps), "-wp-timeout", str(PATIENCE),
            "-wp-smoke-timeout", str(PATIENCE), "-wp-no-warn-memory-model",
            "-wp-warn-key", "pedantic-assigns=inactive", *self.proof.options, *options)
        tally = re.search(r"Proved goals: +(\d+) / (\d+)", log)
        assert tally, log[-4000:]
        failed = (re.findall(r"Goal (\w+) : (?!Valid)", log)
                  + re.findall(r"\[Failed\] (?:Goal|Smoke-test) (\w+)", log))
        assert bool(failed) == (tally[1] != tally[2]), log[-4000:]
        messages = [" ".join(message.split()) for message in re.split(r"\n(?=\[)", log)]
        warnings = [text for text in messages if "Warning" in text and not HARMLESS.search(text)]
        return Outcome(int(tally[2]), failed, warnings, log)

    def prove(self, functions: list[str], *options: str) -> Outcome:
        return self.wp(STEPS, "-wp-fct", ",".join(functions), *options)

    def prove_lemmas(self) -> Outcome:
        return self.wp(STEPS, "-wp-no-rte", "-wp-prop=@lemma")

    def smoke(self, functions: list[str], *options: str) -> Outcome:
        """Tries to prove that code is never reached, as it would be under a false assumption."""
        return self.wp(SMOKE_STEPS, "-wp-fct", ",".join(functions), "-wp-smoke-tests",
                       "-wp-prop=" + ",".join(f"-@{kind}" for kind in KINDS), *options)
