"""Compares the inventory's system calls with the filters that a traced run gave the kernel."""

import ctypes
import errno
import re
from collections.abc import Callable

from archives import Json

# Shows each program that starts and each filter that it loads, and no other call's data.
STRACE = "strace -f -qq -v -s 4096 -e signal=none -e raw=!seccomp,execve,ioctl"

KILL, ERRNO, ALLOW = 0x80000000, 0x50000, 0x7fff0000
X86_64 = 0xc000003e
LAST_SYSCALL = 512
WORD = 0xffffffff
NAMES = {"SECCOMP_RET_KILL_PROCESS": KILL, "SECCOMP_RET_ERRNO": ERRNO, "SECCOMP_RET_ALLOW": ALLOW}
JUMPS: dict[str, Callable[[int, int], bool]] = {
    "BPF_JEQ": int.__eq__, "BPF_JGE": int.__ge__, "BPF_JGT": int.__gt__}
COMPARISONS: dict[str, Callable[[int, int], bool]] = {"==": int.__eq__, "!=": int.__ne__}

Program = list[tuple[str, list[int]]]


def number_of(syscall: str) -> int:
    return int(ctypes.CDLL("libseccomp.so.2").seccomp_syscall_resolve_name(syscall.encode()))


def parse(line: str) -> Program:
    return [(operation, [sum(NAMES.get(part) or int(part, 0) for part in operand.split("|"))
                         for operand in operands.split(", ")])
            for operation, operands in re.findall(r"BPF_(?:STMT|JUMP)\(([\w|]+), ([^)]+)\)", line)]


def loaded_filters(trace: str) -> list[tuple[list[str], Program]]:
    """Each with its process's command line. That may come after the filter, or be its parent's."""
    commands: dict[str, list[str]] = {}
    parents: dict[str, str] = {}
    filters = []
    for line in trace.splitlines():
        pid, call = line.split(maxsplit=1)
        if found := re.match(r'execve\("[^"]*", \[(.*?)\], ', call):
            commands[pid] = re.findall(r'"([^"]*)"', found[1])
        elif found := re.search(r"clone3.*= (0x[0-9a-f]+)$", call):
            parents[str(int(found[1], 16))] = pid
        elif call.startswith("seccomp(SECCOMP_SET_MODE_FILTER") and "BPF_STMT" in call:
            filters.append((pid, parse(call)))
    return [(commands.get(pid) or commands[parents[pid]], program) for pid, program in filters]


def run(program: Program, number: int, args: list[int]) -> tuple[int, bool]:
    """The kernel's verdict, and whether it looked at an argument."""
    words = [number, X86_64, 0, 0, *(half for arg in args for half in (arg & WORD, arg >> 32))]
    at, value, looked = 0, 0, False
    while True:
        operation, (constant, *offsets) = program[at]
        at += 1
        if operation.startswith("BPF_RET"):
            return constant, looked
        if operation.startswith("BPF_LD"):
            value, looked = words[constant // 4], looked or constant >= 16
        elif operation.endswith("BPF_AND"):
            value &= constant
        elif operation.endswith("BPF_JA"):
            at += constant
        else:
            at += offsets[not JUMPS[operation.rpartition("|")[2]](value, constant)]


def listed(rules: list[Json], args: list[int]) -> int:
    for rule in rules:
        when = rule.get("when")
        if not when or COMPARISONS[when["is"]](
                args[when["argument"]] & int(when.get("mask", "-1"), 0), int(when["value"], 0)):
            return ALLOW if rule["allowed"] else ERRNO + getattr(errno, rule.get("error", ""), 0)
    return KILL


def differences(component: Json, program: Program) -> list[str]:
    """Tries every call, and where arguments count, every constant that either side mentions."""
    numbered = [(number_of(rule["name"]), rule) for rule in component["syscalls"]]
    values = {0, WORD, *(operands[0] for _, operands in program if operands[0] > LAST_SYSCALL),
              *range(64),
              *(int(rule["when"]["value"], 0) for _, rule in numbered if "when" in rule)}
    found = []
    for number in range(LAST_SYSCALL):
        rules = [rule for its_number, rule in numbered if its_number == number]
        tries = [[0] * 6]
        if run(program, number, tries[0])[1] or any("when" in rule for rule in rules):
            tries += [[value * (index == place) for index in range(6)]
                      for place in range(6) for value in values]
        found += [f"call {number} with {args}" for args in tries
                  if run(program, number, args)[0] != listed(rules, args)][:1]
    return found
