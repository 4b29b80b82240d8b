"""Tasks that must end alike under sandboxctl, sandbox-runtime and runc."""

from dataclasses import dataclass, field

import pytest

from harness import Result

NUMBERS = "".join(f"{number}\n" for number in range(1, 200_001)).encode()
ALL_BYTES = bytes(range(256)) * 4096


@dataclass
class Case:
    script: str
    stdout: bytes = b""
    stderr: bytes = b""
    status: int = 0
    stdin: bytes = b""
    env: list[str] = field(default_factory=list)
    user: tuple[int, int] = (0, 0)

    def flags(self) -> list[str]:
        return [*(["-i"] if self.stdin else []), *(f"--env={entry}" for entry in self.env),
                "--user={}:{}".format(*self.user)]

    def check(self, result: Result) -> None:
        assert result.status == self.status, result.err[-500:]
        assert (len(result.stdout), len(result.stderr)) == (len(self.stdout), len(self.stderr)), (
            result.out[-500:], result.err[-500:])
        assert (result.stdout, result.stderr) == (self.stdout, self.stderr)


CASES = {
    "output-at-exit": Case("seq 200000; seq 200000 >&2", NUMBERS, NUMBERS),
    "end-of-input": Case("wc -c; sleep 1; echo after", b"5000000\nafter\n", stdin=bytes(5_000_000)),
    "no-input": Case("cat; echo a; sleep 2; echo b; exit 3", b"a\nb\n", status=3),
    "unread-input": Case("exit 255", status=255, stdin=bytes(5_000_000)),
    "every-byte": Case("cat", ALL_BYTES, stdin=ALL_BYTES),
    "reopened-stdio": Case("echo o >/dev/stdout; echo e >/dev/stderr; cat /dev/stdin",
                           b"o\ni\n", b"e\n", stdin=b"i\n", user=(1234, 1234)),
    "large-environment": Case("echo ${#V}", b"100000\n", env=["V=" + "x" * 100_000]),
    "unknown-user": Case("id -u; id -G; echo $HOME", b"4242\n4343\n/\n", user=(4242, 4343)),
}
each_case = pytest.mark.parametrize("case", CASES.values(), ids=list(CASES))

# A command that cannot run, its exit code, and the words by which an engine knows that code.
each_unrunnable = pytest.mark.parametrize("command, status, words", [
    ("nosuch", 127, "executable file not found in"),
    ("/no/such", 127, "no such file or directory"),
    ("/etc/passwd", 126, "permission denied"),
    ("/etc", 126, "permission denied"),
])

AWAIT_TERM = 'trap "exit 7" TERM; echo ready; sleep 600 & wait'
EXHAUST_MEMORY = "dd if=/dev/zero of=/dev/null bs=512M count=1"
