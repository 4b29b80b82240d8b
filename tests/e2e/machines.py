"""Runs scripts of machine/driver.c on a backend: here if this machine can, or else in the lab."""

import json
import os
import re
import shlex
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import lab
from archives import BUILD, Json
from harness import Result

LIBRARY = BUILD.resolve() / "lib/sandboxd"
TOOLS = BUILD.resolve() / "tests/e2e/machine"


def has_kvm() -> bool:
    """As sandboxd decides it: a /dev/kvm without the CPU's support is never used."""
    return bool(re.search(r"^flags.* (vmx|svm)\b", Path("/proc/cpuinfo").read_text(), re.M)
                and os.access("/dev/kvm", os.R_OK | os.W_OK))


def on_hardware() -> bool:
    """False in the lab too, whose KVM is emulated."""
    return has_kvm() and "QEMU TCG" not in Path("/proc/cpuinfo").read_text()


def run_shell(script: str, needs_kvm: bool, seconds: float = 600) -> dict[str, str]:
    """Runs bash in an empty folder. Gives what was printed after each `section NAME`."""
    script = ('set -eu; cd "$(mktemp -d)"; trap "rm -rf $PWD" EXIT\n'
              'section() { printf "\\n=== %s\\n" "$1"; }\n' + script)
    if needs_kvm and not has_kvm():
        output = lab.run(script, seconds).ok()
    else:
        done = subprocess.run(["bash", "-c", script], capture_output=True, timeout=seconds)
        output = Result(done.returncode, done.stdout, done.stderr).ok()
    sections = (section.partition("\n") for section in output.split("\n=== ")[1:])
    return {name: text for name, _, text in sections}


def use(kind: str, init: Path = TOOLS / "guest.cpio") -> str:
    """The driver's command for "native", "qemu" (with KVM) or "emulated"."""
    program = (LIBRARY / "sandbox-vmm" if kind == "native"
               else os.path.realpath(shutil.which("qemu-system-x86_64") or "qemu"))
    return f"use {kind} {program} {LIBRARY}/vmlinux {init}"


@dataclass
class Script:
    """A line may start with "LABEL: ", to look at its outcome. Any other must succeed."""

    name: str
    text: str

    def lines(self) -> list[tuple[str | None, str]]:
        return [(found[1], found[2]) for line in self.text.splitlines()
                if (found := re.fullmatch(r"\s*(?:([\w-]+): )?(\S.*)", line))]

    def shell(self, wrapper: str = "") -> str:
        commands = "".join(f"{command}\n" for _, command in self.lines())
        return (f"section {self.name}\nprintf %s {shlex.quote(commands)} | "
                f"{wrapper} {shlex.quote(str(TOOLS / 'machine-driver'))}\n")

    def read(self, sections: dict[str, str]) -> "Transcript":
        reports = [json.loads(line) for line in sections[self.name].splitlines()]
        transcript = Transcript({})
        for (label, _), report in zip(self.lines(), reports, strict=True):
            assert label or "error" not in report, report
            transcript.reports.setdefault(label or "", []).append(report)
        return transcript


@dataclass
class Transcript:
    reports: dict[str, list[Json]]

    def all(self, label: str, key: str = "result") -> list[Any]:
        assert not [report for report in self.reports[label] if "error" in report]
        return [report.get(key) for report in self.reports[label]]

    def text(self, label: str) -> str:
        [result] = self.all(label)
        return str(result).strip()

    def number(self, label: str) -> int:
        return int(self.text(label))

    def error(self, label: str) -> str:
        [report] = self.reports[label]
        return str(report["error"])
