"""Single-application images: one program with what it loads, and the kernel that a spec names."""

import shutil
import stat
import subprocess
from collections.abc import Callable
from pathlib import Path

import pytest

from archives import BLOCK, BUILD, Json, digest, flip_byte
from harness import Node
from roots import REPOSITORY
from specs import build, digest_of, files_of

LIBC, LOADER = "lib/x86_64-linux-gnu/libc.so.6", "lib64/ld-linux-x86-64.so.2"


def compile_c(root: Path, output: str, source: str, *flags: str) -> None:
    (root / output).parent.mkdir(parents=True, exist_ok=True)
    subprocess.run(["gcc", "-xc", "-", "-xnone", "-o", output, *flags], input=source.encode(),
                   cwd=root, check=True)


@pytest.fixture(scope="module")
def base(shared_node: Node, tmp_path_factory: pytest.TempPathFactory) -> Json:
    """/bin/app finds one library by $ORIGIN, and that one finds another by the loader's cache."""
    root = tmp_path_factory.mktemp("root")
    for name in LIBC, LOADER:
        (root / name).parent.mkdir(parents=True)
        shutil.copy(f"/{name}", root / name)
    for name in "far", "extra", "unused":
        compile_c(root, f"opt/{name}/lib{name}.so.1.0", f"int {name}(void) {{ return 40; }}",
                  "-shared", f"-Wl,-soname,lib{name}.so.1")
    compile_c(root, "app/lib/libnear.so", "int far(void); int near(void) { return far() + 2; }",
              "-shared", "-Wl,-soname,libnear.so", "opt/far/libfar.so.1.0")
    compile_c(root, "app/plugins/plugin.so", "int extra(void); int f(void) { return extra(); }",
              "-shared", "opt/extra/libextra.so.1.0")
    compile_c(root, "app/bin/app", "int near(void); int main(void) { return near(); }",
              "app/lib/libnear.so", "-Wl,-rpath,$ORIGIN/../lib,--allow-shlib-undefined")
    (root / "etc").mkdir()
    (root / "etc/ld.so.conf").write_text("/opt/far\n/opt/extra\n/opt/unused\n")
    subprocess.run(["unshare", "--map-root-user", "/sbin/ldconfig", "-r", root], check=True)
    (root / "bin").mkdir()
    (root / "bin/app").symlink_to("../app/bin/app")
    shutil.copy(root / "app/bin/app", root / "bin/lost")
    (root / "bin/cut").write_bytes((root / "app/bin/app").read_bytes()[:100])
    (root / "bin/env").write_text("env")
    (root / "bin/script").write_text("#!/bin/env -S app -x\n")
    return {"base": shared_node.json("image", "import", "--json", root, "base")["digest"]}


NEEDED = {"bin/app", "app/bin/app", "app/lib/libnear.so", "opt/far/libfar.so.1",
          "opt/far/libfar.so.1.0", "etc/ld.so.cache", LIBC, LOADER}


def kept(node: Node) -> set[str]:
    return {path for path, inode in files_of(node).items() if inode.data}


def test_one_program_and_its_libraries(shared_node: Node, base: Json, tmp_path: Path) -> None:
    build(shared_node, tmp_path, {**base, "keep": {"program": "/bin/app"}}).ok()
    assert kept(shared_node) == NEEDED
    assert shared_node.ctl("run", "app").status == 42
    [_, layer] = shared_node.json("image", "inspect", "app")["files"]
    files = [inode for inode in files_of(shared_node).values() if stat.S_ISREG(inode.mode)]
    assert layer["size"] == sum(-(-len(inode.data) // BLOCK) * BLOCK for inode in files)


def test_scripts_and_other_paths(shared_node: Node, base: Json, tmp_path: Path) -> None:
    build(shared_node, tmp_path,
          {**base, "keep": {"program": "/bin/script", "paths": ["/app/plugins"]}}).ok()
    assert kept(shared_node) == NEEDED | {"bin/script", "bin/env", "app/plugins/plugin.so",
                                          "opt/extra/libextra.so.1", "opt/extra/libextra.so.1.0"}


def test_what_is_missing_is_named(shared_node: Node, base: Json, tmp_path: Path) -> None:
    cases: list[tuple[Json, str]] = [
        ({"program": "/bin/ghost"}, "/bin/ghost is not a file"),
        ({"program": "/bin/lost"}, "/bin/lost: it loads libnear.so"),
        ({"program": "/bin/cut"}, "damaged ELF"),
        ({"program": "/bin/app", "paths": ["/data"]}, "/data is not in the image"),
    ]
    for keep, words in cases:
        build(shared_node, tmp_path, {**base, "keep": keep}).refused(words)
    build(shared_node, tmp_path, {**base, "env": {"LD_LIBRARY_PATH": "/none:/app/lib"},
                                  "keep": {"program": "/bin/lost"}}).ok()


@pytest.mark.slow
def test_a_real_program(debian_node: Node, tmp_path: Path) -> None:
    build(debian_node, tmp_path, {"base": digest_of(debian_node, "debian"), "user": "nobody",
                                  "keep": {"program": "/usr/bin/curl"}}).ok()
    assert "OpenSSL" in debian_node.ok("run", "app", "--version")
    assert not {"usr/bin/dash", "usr/bin/git"} & files_of(debian_node).keys()


def test_its_own_kernel(node: Node, tmp_path: Path) -> None:
    stock = (BUILD / "lib/sandboxd/vmlinux").read_bytes()
    own = stock.replace(b"(sandboxd@sandboxd)", b"(somebody@elsewher)")
    (tmp_path / "vmlinux").write_bytes(own)
    base = {"base": digest_of(node, "busybox")}
    build(node, tmp_path, {**base, "kernel": {"source": "vmlinux", "sha256": digest(stock)}}
          ).refused("the kernel: its digest is", digest(own))
    build(node, tmp_path, {**base, "kernel": {"source": "vmlinux", "sha256": digest(own)}}).ok()
    build(node, tmp_path, {"base": digest_of(node, "app"), "env": {"CHILD": "1"}}).ok()
    assert "somebody@elsewher" in node.ok("run", "app", "cat", "/proc/version")
    assert node.records("launch")[-1]["host"]["digests"]["kernel"] == digest(own)

    [stored] = node.home.glob("images/blobs/*.kernel")
    flip_byte(stored)
    node.run("true", image="app").refused(stored.name, "damaged")
    assert stored.name in node.records("refusal")[-1]["host"]["error"]["message"]
    flip_byte(stored)
    build(node, tmp_path, {"base": digest_of(node, "app"), "kernel": "default"}).ok()
    assert not stored.exists()


def test_the_minimal_kernel_must_be_installed(build_copy: Path, make_node: Callable[..., Node],
                                              tmp_path: Path) -> None:
    (build_copy / "lib/sandboxd/guest-minimal.json").unlink(missing_ok=True)
    node = make_node(build_copy)
    build(node, tmp_path, {"base": digest_of(node, "busybox"), "kernel": "minimal"}).ok()
    node.run("true", image="app").refused("not installed", "minimal-kernel")


def test_the_minimal_profile_only_takes_away() -> None:
    default, minimal = ({line for line in (REPOSITORY / f"images/guest/kernel/{name}.config")
                         .read_text().splitlines() if line.startswith("CONFIG_")}
                        for name in ("default", "minimal"))
    assert minimal - default == {'CONFIG_LOCALVERSION="-sandboxd-minimal"'}


@pytest.mark.slow
@pytest.mark.timeout(3600)
def test_the_minimal_kernel(build_copy: Path, make_node: Callable[..., Node],
                            tmp_path: Path) -> None:
    subprocess.run([REPOSITORY / "images/guest/kernel/add-minimal", build_copy / "lib/sandboxd"],
                   check=True)
    node = make_node(build_copy)
    build(node, tmp_path, {"base": digest_of(node, "busybox"), "kernel": "minimal"}).ok()
    (tmp_path / "project").mkdir()
    result = node.run("uname -r; ls /proc/sys/kernel /workspace /mnt; echo >/volume/x; wget "
                      "http://denied.example", "--mount", f"{tmp_path}:/mnt", "--workspace",
                      tmp_path / "project", "--volume", "v:/volume", "-u", "nobody", image="app")
    assert "-sandboxd-minimal\n" in result.out and "app.json" in result.out
    assert "io_uring" not in result.out and "denied denied.example" in result.err

    flip_byte(build_copy / "lib/sandboxd/vmlinux-minimal")
    node.run("true", image="app").refused("vmlinux-minimal", "damaged")
