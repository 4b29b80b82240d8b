"""
Fuzzes each target in turn with libFuzzer, under ASan and UBSan, and reports what it covered.
What it finds stays in build-fuzz/, from where the next run goes on.
"""

import argparse
import math
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import fuzz

REPOSITORY = Path(__file__).resolve().parents[2]
BUILD = REPOSITORY / "build-fuzz"
# The target keeps time itself, by the CPU. libFuzzer's limits go by the clock.
OPTIONS = ["-timeout=3600", "-report_slow_units=3600", "-max_len=8192", "-artifact_prefix=/work/"]


def build(targets: list[str]) -> None:
    subprocess.run(["cmake", "-S", REPOSITORY, "-B", BUILD, "-G", "Ninja",
                    "-DCMAKE_C_COMPILER=clang", "-DCMAKE_C_FLAGS_RELWITHDEBINFO=-O1 -g1",
                    "-DSANDBOXD_TESTS=ON", "-DSANDBOXD_SANITIZE=ON", "-DSANDBOXD_FUZZ=ON"],
                   check=True, stdout=subprocess.DEVNULL)
    subprocess.run(["ninja", "--quiet", "-C", BUILD, *(f"fuzz-{name}" for name in targets)],
                   check=True)


def libfuzzer(target: str, work: Path, arguments: list[str], **variables: str) -> tuple[int, str]:
    with open(work / "log", "w+", errors="replace") as log:
        status = subprocess.call([*fuzz.jailed(BUILD, target, work), *OPTIONS, *arguments],
                                 stdout=log, stderr=log, env={**os.environ, **variables})
        log.seek(0)
        return status, log.read()


def given(target: str) -> list[bytes]:
    return fuzz.load(target, "seeds") + fuzz.load(target, "corpus")


def parsers_of(target: str) -> list[str]:
    return sorted({data.partition(b" ")[0].decode() for data in fuzz.load(target, "seeds")})


def run(target: str, parser: str, seconds: int) -> bool:
    """Each parser has a process of its own, or libFuzzer would starve some for the others."""
    work = BUILD / "work" / target / parser
    shutil.rmtree(work / "given", ignore_errors=True)
    fuzz.unpack((data for data in given(target) if data.startswith(f"{parser} ".encode())),
                work / "given")
    (work / "found").mkdir(exist_ok=True)
    shutil.copy(fuzz.INPUTS / f"{target}.dict", work / "dict")

    status, log = libfuzzer(target, work, ["-dict=/work/dict", "-entropic_scale_per_exec_time=1",
                                           "-mutate_depth=2", "/work/found", "/work/given"],
                            FUZZ_SECONDS=str(seconds))
    if status != 0:
        print(f"{target}/{parser}: FAILED; see {work / 'log'}")
        for file in re.findall(r"Test unit written to /work/(\S+)", log):
            print(f"Once it is fixed, add this to {target}.seeds:")
            print(fuzz.encode((work / file).read_bytes()), flush=True)
        return False

    [done] = (each for each in fuzz.parsers(log) if each.name == parser)
    edges = int(re.findall(r" cov: (\d+) ", log)[-1])
    print(f"{target + '/' + parser:24}{seconds:5} s of CPU {done.runs:13,} executions",
          f"{done.accepted / done.runs:4.0%} accepted {edges:6,} edges", flush=True)
    return True


def keep(target: str) -> None:
    """Rewrites the corpus as the fewest inputs that, with the seeds, cover every edge reached."""
    work = BUILD / "merge"
    seeds = fuzz.load(target, "seeds")
    found = [path.read_bytes() for path in BUILD.glob(f"work/{target}/*/found/*")]
    shutil.rmtree(work, ignore_errors=True)
    fuzz.unpack(seeds, work / "kept")
    fuzz.unpack(fuzz.load(target, "corpus") + found, work / "all")
    status, log = libfuzzer(target, work,
                            ["-set_cover_merge=1", "-use_counters=0", "/work/kept", "/work/all"])
    assert status == 0, log
    kept = {path.read_bytes() for path in (work / "kept").iterdir()} - set(seeds)
    lines = sorted(f"{fuzz.encode(data)}\n" for data in kept)
    (fuzz.INPUTS / f"{target}.corpus").write_text("".join(lines))
    print(f"{target}: kept {len(lines)} inputs")


def main() -> int:
    flags = argparse.ArgumentParser(prog="tests/fuzz/run", description=__doc__)
    flags.add_argument("names", nargs="*", metavar="TARGET[/PARSER]", default=fuzz.TARGETS,
                       help=f"by default all of: {', '.join(fuzz.TARGETS)}")
    flags.add_argument("--seconds", type=int, default=600,
                       help="of CPU time for each name, which its parsers share (default: 600)")
    flags.add_argument("--each", action="store_true", help="give every parser all of that time")
    flags.add_argument("--keep", action="store_true",
                       help="do not fuzz, but minimise what was found into the corpus")
    options = flags.parse_args()

    jobs = []
    for name in options.names:
        target, _, wanted = name.partition("/")
        chosen = [parser for parser in parsers_of(target) if wanted in ("", parser)]
        if not chosen:
            flags.error(f"there is no {name}; docs/fuzzing.md lists the targets and their parsers")
        share = options.seconds if options.each else math.ceil(options.seconds / len(chosen))
        jobs += [(target, parser, max(share, 1)) for parser in chosen]
    targets = sorted({target for target, _, _ in jobs})
    build(targets)
    if not options.keep:
        return not all([run(*job) for job in jobs])
    for target in targets:
        keep(target)
    return 0


if __name__ == "__main__":
    sys.exit(main())
