"""The summary after a run, and the report's page, which Chromium reads too."""

import json
import os
import re
import shutil
import socketserver
import subprocess
import threading
from collections.abc import Callable, Iterator
from contextlib import closing
from html.parser import HTMLParser
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from typing import Any

import pytest

from archives import Json
from harness import Node, Result, finish
from httplab import Authority, Site
from netlab import SERVER4, Lab, LabNode
from terminal import Terminal

pytestmark = pytest.mark.root

# It leaves any element, attribute or comment that it is in, and then runs a script.
MARKUP = "\"'--></title></style></pre></svg><img src=x onerror=document.title=1><script>x</script>"
HOSTILE = MARKUP + "&lt;\x1b[2J\u202e\n"
SPELLED = MARKUP + r"&lt;\x1b[2J\u202e\n"
FILE_NAME = "<img src=x onerror=document.title=1>\x1b[2J"

TASK = """
curl -4so /dev/null -H "Authorization: $KEY" https://api.test/v1/models
curl -4so /dev/null http://files.test/data.bin
for try in 1 2; do curl -4s http://telemetry.test/; done
sed -i s/41/42/ answer.py; rm old.txt; echo "$1" >"$2"; echo done >"/out/$2"
mkdir .git; touch .git/config
echo finished
"""


@pytest.fixture(scope="module")
def host(tmp_path_factory: pytest.TempPathFactory) -> Iterator[LabNode]:
    with Lab(tmp_path_factory.mktemp("lab")) as lab, closing(LabNode(lab)) as node:
        lab.names.update({"api.test": [SERVER4], "files.test": [SERVER4]})
        authority = Authority(tmp_path_factory.mktemp("authority") / "ca")
        policy = node.home / "node-policy.json"
        policy.write_text(json.dumps({"version": 1, "network": {"ca_files": [str(authority.pem)]}}))
        policy.chmod(0o600)
        site = Site(authority.server("api.test"))
        site.handler = lambda request: request.reply(bytes(300000))
        for port in (80, 443):
            lab.tcp(site, port=port)
        yield node


@pytest.fixture(scope="module")
def ran(host: LabNode, debian_tarball: Path,
        tmp_path_factory: pytest.TempPathFactory) -> Iterator[Result]:
    """Leaves the sandbox "fix", with changes."""
    project, out = tmp_path_factory.mktemp("project"), tmp_path_factory.mktemp("out")
    (project / "answer.py").write_text("def answer():\n\treturn 41\n")
    (project / "old.txt").write_text("unused\n")
    host.ok("image", "import", debian_tarball, "debian")
    yield host.ctl("run", "--name", "fix", "--summary", "always", "--workspace", project,
                   "--mount", f"{out}:/out:rw", "--allow", "api.test", "--allow", "files.test",
                   "--secret", "KEY@api.test", "debian", "sh", "-c", TASK, "sh", HOSTILE,
                   FILE_NAME, env={"KEY": "sk-live-1234"})
    host.ok("rm", "-f", "fix")


class Page(HTMLParser):
    """Fails on anything that could run, or be fetched. `text` is by the id of each section."""

    TAGS = set("html head meta title style body header footer section div span p pre code b small "
               "h1 h2 ul li figure figcaption svg path a details summary table tbody tr td dl dt "
               "dd".split())
    ATTRIBUTES = set("lang charset http-equiv content name id class title open role aria-label "
                     "viewbox preserveaspectratio d href style".split())

    def __init__(self, markup: str) -> None:
        super().__init__()
        self.text: dict[str, str] = {"": ""}
        self.section = ""
        self.paths: list[str] = []
        assert not re.search("[\x00-\x08\x0b-\x1f\u202e]|url\\(|@import", markup)
        self.feed(markup)

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        given = {name: value or "" for name, value in attrs}
        assert tag in self.TAGS and set(given) <= self.ATTRIBUTES, (tag, given)
        assert re.fullmatch(r"#r-?\d+", given.get("href", "#r0"))
        assert re.fullmatch(r"left:[\d.]+%", given.get("style", "left:0%"))
        if tag != "tr" and "id" in given:
            self.section = given["id"]
            self.text[self.section] = ""
        if tag == "path":
            self.paths.append(given["d"])

    def handle_data(self, data: str) -> None:
        self.text[self.section] += data + "|"


def test_summary(ran: Result) -> None:
    assert ran.ok() == "finished\n"
    summary = ran.err[ran.err.index("fix: exit 0 after"):]
    reached, denied, changed = re.split(r"\n  (?:denied|changed)  ", summary)
    assert re.search(r"api.test:443  1 connection, 1 request, with \$KEY, .* received", reached)
    assert "files.test:80  1 connection" in reached and "telemetry" not in reached
    assert denied.strip() == "telemetry.test:80  2 times"
    assert "answer.py  modified in the workspace" in changed and "\\x1b[2J  written" in changed
    assert "\x1b" not in summary and "sk-live" not in summary


@pytest.mark.parametrize("flags, environment, coloured", [
    ([], {}, True), ([], {"NO_COLOR": "1"}, False), (["--summary", "never"], {}, None)])
def test_summary_at_a_terminal(host: LabNode, flags: list[str], environment: dict[str, str],
                               coloured: bool | None) -> None:
    with closing(Terminal()) as terminal:
        task = host.start("run", *flags, "busybox", "sh", "-c", "wget -q http://no.test; echo out",
                          env={"TERM": "xterm", "NO_COLOR": "", **environment},
                          **{**terminal.attached(), "stdout": subprocess.PIPE})
        assert finish(task).ok() == "out\n"
        os.write(terminal.slave, b"THE END")
        shown = terminal.expect("THE END").decode()
    assert ("sandboxctl report task-" in shown) == (coloured is not None)
    assert bool(re.search(r"\x1b\[\d+m", shown)) == bool(coloured)


def test_a_script_gets_no_summary_and_a_report_needs_no_sandbox(host: LabNode) -> None:
    for script in ("wget -q http://first.test", "wget -q http://second.test; sleep 1; exit 3"):
        assert "exit " not in host.run(script, "--name", "gone").err
    page = Page(host.ok("report", "gone"))
    assert "exit 3 after" in page.text[""] and len(page.paths) == 5
    assert "second.test:80" in page.text["denied"] and "first.test" not in str(page.text)
    first = host.records("launch", "gone")[0]["sandbox"]
    assert "first.test:80" in host.ok("report", "--text", first)
    host.ctl("report", "never-was").refused("no sandbox named never-was")
    host.ctl("report", "gone", "-o", "/no/such/page.html").refused("cannot write")
    host.ctl("run", "--summary", "yes", "busybox").refused("auto, always or never")


def test_a_timeout_is_not_a_denial(host: LabNode) -> None:
    result = host.run("sleep 60", "--timeout", "1s", "--summary", "always")
    assert "timeout after" in result.err and "denied   nothing" in result.err


def test_page(host: LabNode, ran: Result, tmp_path: Path) -> None:
    with closing(Terminal()) as terminal:
        host.start("report", "fix", cwd=tmp_path, **terminal.attached()).wait()
        terminal.expect("fix-report.html")
    markup = (tmp_path / "fix-report.html").read_text()
    page = Page(markup)
    assert "sk-live" not in markup and "default-src 'none'" in markup
    assert "with $KEY" in page.text["reached"] and "2 times" in page.text["denied"]
    assert "GET api.test:443/v1/models" in page.text["timeline"]
    assert "-\treturn 41\n|+\treturn 42" in page.text["diff"] and MARKUP in page.text["diff"]
    assert re.search(r"\|Notes\|# withheld: \.git", page.text["diff"])
    assert "--allow files.test" in page.text["launch"]
    # Each of CPU, memory and what was received leaves the floor of its plot.
    assert all(re.search(r"[V ]\d\d?\.\d[HLV]", page.paths[plot]) for plot in (0, 1, 3))


def test_page_of_a_running_sandbox(host: LabNode) -> None:
    box = host.create("live")
    box.sh("sleep 1").ok()
    page = Page(host.ok("report", "live"))
    assert "still running" in page.text[""] and "sleep 1" in page.text["timeline"]
    assert len(page.paths) == 5
    host.ok("rm", "-f", "live")


def changed(value: Any, change: Callable[[Any], Any]) -> Any:
    if isinstance(value, dict):
        return {key: item if key in ("kind", "sandbox") else changed(item, change)
                for key, item in value.items()}
    return [changed(item, change) for item in value] if isinstance(value, list) else change(value)


def report_from(node: Node, folder: Path, records: list[Json], changes: Json, patch: str) -> str:
    """Asks a stand-in for the daemon, whose fields can hold what no real one's would."""

    class StandIn(BaseHTTPRequestHandler):
        def send(self, body: str) -> None:
            self.wfile.write(b"HTTP/1.1 200 OK\r\nSandboxd-Outcome: {}\r\nContent-Length: %d\r\n"
                             b"\r\n%s" % (len(body.encode()), body.encode()))

        def do_GET(self) -> None:
            self.send("".join(json.dumps(record) + "\n" for record in records))

        def do_POST(self) -> None:
            asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            self.send(patch if asked["format"] == "patch" else json.dumps(changes))

    with socketserver.UnixStreamServer(str(folder / "sandboxd.sock"), StandIn) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            return node.ok("report", "fix", env={"SANDBOXD_HOME": str(folder)})
        finally:
            server.shutdown()
            (folder / "sandboxd.sock").unlink()


@pytest.fixture(scope="module")
def hostile_page(host: LabNode, ran: Result, tmp_path_factory: pytest.TempPathFactory) -> str:
    def spoil(value: Any) -> Any:
        return HOSTILE if isinstance(value, str) else value

    records = changed(host.records(name="fix"), spoil)
    records[0]["host"]["digests"][HOSTILE] = HOSTILE
    records.append({**records[1], "kind": HOSTILE, "host": {HOSTILE: HOSTILE}})
    return report_from(host, tmp_path_factory.mktemp("home"), records,
                       changed(host.json("diff", "--json", "fix"), spoil),
                       f"{HOSTILE}diff --git {HOSTILE}@@ {HOSTILE}+{HOSTILE}")


def check_hostile(page: Page) -> None:
    assert f"{SPELLED}: sandboxd report" in page.text[""]
    assert all(SPELLED in page.text[section]
               for section in ("reached", "denied", "changed", "timeline", "launch"))
    assert page.text["diff"].count(MARKUP) >= 3


def test_hostile_text_in_every_field(hostile_page: str) -> None:
    check_hostile(Page(hostile_page))


@pytest.mark.slow
def test_hostile_text_in_chromium(hostile_page: str, tmp_path: Path) -> None:
    browser = shutil.which("chromium") or pytest.skip("needs chromium")
    # The escaping must hold by itself, without the policy that forbids scripts.
    (tmp_path / "page.html").write_text(re.sub("<meta http-equiv.*", "", hostile_page))
    check_hostile(Page(subprocess.check_output(
        ["unshare", "--net", browser, "--headless", "--no-sandbox", "--disable-gpu",
         "--no-first-run", "--disable-background-networking", "--disable-component-update",
         f"--user-data-dir={tmp_path}/profile", "--dump-dom", (tmp_path / "page.html").as_uri()],
        text=True, stderr=subprocess.DEVNULL, timeout=120)))


@pytest.mark.parametrize("odd", [None, "", -2**62, [], {}])
def test_fields_of_the_wrong_type(host: LabNode, ran: Result, tmp_path: Path, odd: Any) -> None:
    records = changed(host.records(name="fix"), lambda _: odd)
    assert "exit" in Page(report_from(host, tmp_path, records, {}, "")).text["timeline"]


def test_a_long_record_gives_a_page_of_bounded_size(host: LabNode, ran: Result,
                                                    tmp_path: Path) -> None:
    records = host.records(name="fix")
    write = next(record for record in records if record["kind"] == "mount.write")
    records[-1:-1] = [{**write, "host": {"path": f"/out/{number}"}} for number in range(20000)]
    markup = report_from(host, tmp_path, records, {}, "diff --git a/a b/a\n@@\n" + "+x\n" * 10**6)
    page = Page(markup)
    assert len(markup) < 2 << 20 and "500+" in page.text["changed"]
    assert "/out/19999" in page.text["timeline"] and "left out" in page.text["timeline"]
    assert "sandboxctl diff fix" in page.text["diff"]
