"""Fixtures for Docker and Podman. Each test runs under runc too, which must behave the same."""

from collections.abc import Iterator

import pytest

from engines import ENGINES, RUNTIMES, Container, Engine, Pool


@pytest.fixture(params=RUNTIMES)
def runtime(request: pytest.FixtureRequest) -> str:
    return str(request.param)


@pytest.fixture(params=list(ENGINES))
def program(request: pytest.FixtureRequest) -> str:
    return str(request.param)


@pytest.fixture(scope="module")
def pool() -> Iterator[Pool]:
    with Pool() as shared:
        yield shared


@pytest.fixture
def engine(pool: Pool, program: str, runtime: str) -> Engine:
    return pool.engine(program, runtime)


@pytest.fixture
def idler(pool: Pool, program: str, runtime: str) -> Container:
    """For tests in which a fresh boot would prove nothing more: see Pool.container."""
    return pool.container(program, runtime)
