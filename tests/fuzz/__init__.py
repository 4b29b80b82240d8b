"""
The fuzz targets' inputs, and the jail in which they run.

A file of inputs has one to a line, percent-encoded, with %{N} for N zeros. Lines that start
with # are comments.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from string import punctuation
from urllib.parse import quote_from_bytes, unquote_to_bytes

INPUTS = Path(__file__).resolve().with_name("inputs")
TARGETS = sorted(path.stem for path in INPUTS.glob("*.seeds"))
SCRATCH_BYTES = str(64 << 20)


def encode(data: bytes) -> str:
    text = quote_from_bytes(data, safe=punctuation.replace("%", "") + " ")
    text = re.sub(r"(%00){3,}", lambda zeros: f"%{{{len(zeros[0]) // 3}}}", text)
    return re.sub(r" $", "%20", text)


def decode(line: str) -> bytes:
    return unquote_to_bytes(re.sub(r"%\{(\d+)\}", lambda zeros: "%00" * int(zeros[1]), line))


def load(target: str, kind: str) -> list[bytes]:
    """The kind is "seeds", which people write, or "corpus", which the fuzzer found."""
    path = INPUTS / f"{target}.{kind}"
    lines = path.read_text().splitlines() if path.exists() else []
    return [decode(line) for line in lines if line and not line.startswith("#")]


def unpack(inputs: Iterable[bytes], folder: Path) -> list[Path]:
    folder.mkdir(parents=True, exist_ok=True)
    paths = []
    for number, data in enumerate(inputs):
        paths.append(folder / str(number))
        paths[-1].write_bytes(data)
    return paths


def jailed(build: Path, target: str, work: Path) -> list[str | Path]:
    """
    A target's command. Inputs name paths, so it gets no network, no device and no file of the
    host's but /usr. It can write only to memory, and to `work`, which it sees as /work.
    """
    command: list[str | Path] = ["bwrap", "--unshare-all", "--unshare-user", "--die-with-parent",
                                 "--uid", "0", "--gid", "0", "--cap-add", "ALL",
                                 "--proc", "/proc", "--dev", "/dev", "--bind", work, "/work"]
    for folder in ("/usr", "/bin", "/lib", "/lib64", "/etc/alternatives"):
        command += ["--ro-bind-try", folder, folder]
    for folder in ("/scratch", "/source", "/tmp"):
        command += ["--size", SCRATCH_BYTES, "--tmpfs", folder]
    return [*command, "--ro-bind", build / f"tests/fuzz/fuzz-{target}", "/target", "/target"]


@dataclass
class Parser:
    name: str
    runs: int
    accepted: int


def parsers(output: str) -> list[Parser]:
    """Reads what a target reports as it ends."""
    lines = re.findall(r"^parser (\w+) runs (\d+) accepted (\d+)$", output, re.M)
    return [Parser(name, int(runs), int(accepted)) for name, runs, accepted in sorted(lines)]
