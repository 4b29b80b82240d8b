"""Fixtures for the end-to-end tests. $SANDBOXD_BUILD and $SANDBOXD_BACKEND choose what runs."""

import os
import shutil
import signal
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

pytest.register_assert_rewrite("harness", "rig")

import roots  # noqa: E402
from archives import BUILD  # noqa: E402
from harness import Box, Node  # noqa: E402


def pytest_configure(config: pytest.Config) -> None:
    config.pluginmanager.import_plugin("engine_fixtures")
    # A shell's background job ignores SIGINT, and so would all that the tests start.
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_runtest_setup(item: pytest.Item) -> None:
    if item.get_closest_marker("root") and os.geteuid() != 0:
        pytest.skip("needs root")


@pytest.fixture(scope="session")
def busybox_root() -> Iterator[Path]:
    """A folder that any user can read. Do not change it."""
    with TemporaryDirectory(prefix="sandboxd-busybox-") as folder:
        yield roots.make_busybox(Path(folder))


@pytest.fixture(scope="session")
def debian_tarball() -> Path:
    if os.geteuid() != 0:
        pytest.skip("debootstrap needs root")
    return roots.debian_tarball()


@pytest.fixture
def build_copy() -> Iterator[Path]:
    """An installation that a test may damage, and that any user can run."""
    with TemporaryDirectory(prefix="sandboxd-build-") as folder:
        os.chmod(folder, 0o755)
        for part in ("bin", "lib"):
            shutil.copytree(BUILD / part, Path(folder, part))
        yield Path(folder)


@pytest.fixture
def make_node(busybox_root: Path) -> Iterator[Callable[..., Node]]:
    """Takes Node's arguments. Name it after `build_copy`, which must outlive the node."""
    with ExitStack() as stack:
        def make(build: Path = BUILD, uid: int | None = None) -> Node:
            made = stack.enter_context(closing(Node(build, uid)))
            made.ok("image", "import", busybox_root, "busybox")
            return made

        yield make


@pytest.fixture
def node(make_node: Callable[..., Node]) -> Node:
    """A home of the test's own, with the image "busybox"."""
    return make_node()


@pytest.fixture(scope="module")
def shared_node(busybox_root: Path) -> Iterator[Node]:
    """The same for a whole module. Its leftovers fail the module's last test."""
    with closing(Node()) as shared:
        shared.ok("image", "import", busybox_root, "busybox")
        yield shared


@pytest.fixture(scope="module")
def box(shared_node: Node) -> Box:
    """A running busybox sandbox, for tests in which a fresh boot would prove nothing more."""
    return shared_node.create("box")


@pytest.fixture(scope="module")
def debian_node(shared_node: Node, debian_tarball: Path) -> Node:
    """`shared_node`, with the image "debian" too: see roots.DEBIAN_PACKAGES."""
    shared_node.ok("image", "import", debian_tarball, "debian")
    return shared_node
