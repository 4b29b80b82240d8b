"""Help, man pages and completions: all made from one table, and read by the real man and shells."""

import re
import shlex
import shutil
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import pytest

from harness import Box, Node, finish
from terminal import Terminal


@pytest.fixture(scope="module")
def helps(shared_node: Node) -> dict[str, str]:
    names = re.findall(r"^  ([a-z]+(?: [a-z]+)?)  +[A-Z]", shared_node.ok("--help"), re.M)
    assert {"run", "image import", "audit verify", "manual"} <= set(names)
    return {name: shared_node.ok(*name.split(), "--help") for name in names}


def options_in(text: str) -> list[str]:
    return re.findall(r"^  (?:-\w,|   ) (--[a-z-]+)", text, re.M)


def examples_in(text: str) -> list[str]:
    return [line.strip() for line in text.partition("\nExamples:\n")[2].splitlines()]


def test_every_command_is_in_the_table(helps: dict[str, str]) -> None:
    sources = "".join(path.read_text() for path in Path(__file__).parents[2].glob("cli/**/*.c"))
    assert set(re.findall(r'struct command \w+ = {\s+\.name = "(.+)"', sources)) == set(helps)


def test_every_command_has_an_example_that_parses(shared_node: Node, helps: dict[str, str]) -> None:
    for name, text in helps.items():
        assert text.startswith(f"Usage: sandboxctl {name}")
        uses = re.findall(rf"sandboxctl {name}\b([^|<>;)#\n]*)", "\n".join(examples_in(text)))
        uses = [use for use in uses if f"{name} {use.strip().partition(' ')[0]}" not in helps]
        assert uses, f"{name} has no example"
        for use in uses:
            assert shared_node.ok("help", *name.split(), *shlex.split(use)) == text


def test_help_fits_the_terminal(shared_node: Node) -> None:
    with closing(Terminal()) as terminal:
        terminal.resize(24, 72)
        shared_node.start("run", "--help", env={"NO_COLOR": "1"}, **terminal.attached())
        shown = terminal.expect("Examples:").decode()
    assert "--memory SIZE" in shown and max(map(len, shown.splitlines())) < 72


def test_man_pages(shared_node: Node, helps: dict[str, str], tmp_path: Path) -> None:
    shared_node.ok("manual", tmp_path / "man1")
    pages = {f"sandboxctl-{name.replace(' ', '-')}": text for name, text in helps.items()}
    assert {page.stem for page in (tmp_path / "man1").iterdir()} == {"sandboxctl", *pages}

    def read(*command: str | Path) -> str:
        result = finish(shared_node.spawn(*command, env={
            "MANPATH": str(tmp_path), "MANWIDTH": "200", "LC_ALL": "C.UTF-8"}))
        assert result.err == ""
        return result.ok()

    index = read("man", "--warnings=w", "sandboxctl")
    assert "--memory SIZE" in read("man", "sandboxctl", "run")
    together = read("groff", "-man", "-ww", "-Tutf8", "-P-cbu", "-rLL=200n",
                    *(tmp_path / f"man1/{page}.1" for page in pages))
    for page, text in pages.items():
        shown = together.partition(f"{page} - ")[2].partition("SEE ALSO")[0]
        assert f"{page}(1)" in index
        assert all(part in shown for part in options_in(text) + examples_in(text)), shown


def test_every_option_completes(shared_node: Node, helps: dict[str, str]) -> None:
    for name, text in helps.items():
        offered = re.findall(r"^--[a-z-]+", shared_node.ok("__complete", *name.split(), "--"), re.M)
        assert offered == [*options_in(text), "--help"]


def test_a_tab_makes_no_home(shared_node: Node, tmp_path: Path) -> None:
    elsewhere = {"SANDBOXD_HOME": str(tmp_path / "none")}
    assert shared_node.ok("__complete", "exec", "", env=elsewhere) == ":words\n"
    assert not (tmp_path / "none").exists()


# Ctrl-T prints the line as it stands, and clears it.
SHELLS = {
    "bash": (["bash", "--norc", "-i"], """source <(sandboxctl completion bash)
        bind -x '"\\C-t": echo "<""<$READLINE_LINE>"">"; READLINE_LINE='"""),
    "zsh": (["zsh", "-fi"], """mkdir -p fn; sandboxctl completion zsh >fn/_sandboxctl
        fpath=($PWD/fn $fpath); autoload compinit; compinit -u -D
        show() { echo "<""<$BUFFER>"">"; BUFFER=; }; zle -N show; bindkey -e '^T' show"""),
}


@pytest.fixture(scope="module", params=SHELLS)
def shell(request: pytest.FixtureRequest, box: Box,
          tmp_path_factory: pytest.TempPathFactory) -> Iterator[Terminal]:
    command, setup = SHELLS[request.param]
    if not shutil.which(command[0]):
        pytest.skip(f"needs {command[0]}")
    folder = tmp_path_factory.mktemp("shell")
    (folder / "project").mkdir()
    (folder / "policy file.json").touch()
    (folder / "setup").write_text(setup)
    box.node.ok("image", "import", folder / "project", "team/tool:1.0")
    with closing(Terminal()) as terminal:
        process = box.node.spawn(*command, cwd=folder, **terminal.attached(), env={
            "PATH": f"{box.node.build}/bin:{box.node.env['PATH']}", "TERM": "xterm",
            "HOME": str(folder), "INPUTRC": "/dev/null"})
        terminal.type("source ./setup; echo rea''dy\n")
        terminal.expect("ready")
        yield terminal
        process.kill()


@pytest.mark.parametrize("typed, line", [
    ("insp", "inspect"),
    ("ima\timp", "image import"),
    ("help doc", "help doctor"),
    ("run --memo", "run --memory"),
    ("run --pull ne", "run --pull never"),
    ("run --pull=al", "run --pull=always"),
    ("run -it -e 'A=b c' --allow a.test:80 bus", "run -it -e 'A=b c' --allow a.test:80 busybox"),
    ("run team/tool:", "run team/tool:1.0"),
    ("run busybox --memo", "run busybox --memo"),
    ("run --workspace p", "run --workspace project/"),
    ("run --policy pol", "run --policy policy\\ file.json"),
    ("run --policy=pol", "run --policy=policy\\ file.json"),
    ("exec -u root ", "exec -u root box"),
    ("image rm b", "image rm busybox"),
    ("cp b\t/etc", "cp box:/etc"),
    ("completion z", "completion zsh"),
])
def test_tab(shell: Terminal, typed: str, line: str) -> None:
    shell.type(f"sandboxctl {typed}\t\x14")
    shell.expect("<<")
    assert shell.expect(">>").decode().strip().rstrip("/") == f"sandboxctl {line}".rstrip("/")
