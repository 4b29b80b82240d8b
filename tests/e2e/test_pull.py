"""`image pull` from Debian's docker-registry, with TLS and a password."""

import json
import subprocess
from collections.abc import Iterator
from pathlib import Path

import pytest

from archives import Json, Layout, digest, file, image_config, tarball
from harness import Node, finish
from registries import (AUTH, PASSWORD, USER, Registry, docker_registry, isolate,
                        make_certificate)

LAYERS = [tarball([file("one", b"1")]), tarball([file("two", b"2")])]
CONFIG = {"Entrypoint": ["sh", "-c"], "Cmd": ["echo $WORD $(id -u) $PWD $(cat /two)"],
          "Env": ["WORD=hello"], "User": "nobody", "WorkingDir": "/etc"}


@pytest.fixture(scope="module")
def layout(tmp_path_factory: pytest.TempPathFactory) -> Layout:
    return Layout(tmp_path_factory.mktemp("layout"))


@pytest.fixture(scope="module")
def registry(tmp_path_factory: pytest.TempPathFactory, layout: Layout) -> Iterator[Registry]:
    folder = tmp_path_factory.mktemp("registry")
    with docker_registry(folder, make_certificate(folder)) as served:
        layout.tag("1", layout.image(LAYERS))
        served.push(layout, layout.tagged[0], "team/app", "1")
        yield served


@pytest.fixture
def stranger(shared_node: Node, registry: Registry) -> Node:
    """Trusts the registry, and has not logged in."""
    isolate(shared_node).env["SSL_CERT_FILE"] = str(registry.certificate)
    return shared_node


@pytest.fixture
def member(stranger: Node, registry: Registry, tmp_path: Path) -> Node:
    save(tmp_path / "config.json", {"auths": {registry.host: {"auth": AUTH}}})
    stranger.env["DOCKER_CONFIG"] = str(tmp_path)
    return stranger


def save(path: Path, settings: Json) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(settings))
    return path


def pull(node: Node, name: str) -> Json:
    image: Json = node.json("image", "pull", "--json", name)
    assert not list(node.home.glob("downloads/*"))
    return image


def test_a_pull_gives_what_an_import_does(member: Node, registry: Registry, layout: Layout) -> None:
    name, origin = f"{registry.host}/team/app", layout.tagged[0]["digest"]
    image = pull(member, f"{name}:1")
    assert image["digest"] == member.json("image", "import", "--json", layout.path, "a")["digest"]
    assert image["origin"] == {"repository": name, "digest": origin}
    assert member.records("image.pull")[-1]["host"]["origin"] == image["origin"]
    assert f"{name}:1: {image['digest'][7:19]}, from {name}" in member.ok("audit", "show")

    assert member.json("image", "inspect", f"{name}@{origin}")["name"] == f"{name}:1"
    assert pull(member, f"{name}:ignored@{origin}")["name"] == f"{name}@{origin}"
    assert member.ok("image", "pull", f"{name}:1").endswith(f"(unchanged)\nfrom {name}@{origin}\n")

    Path(image["files"][1]["path"]).write_bytes(b"damage")
    assert "unchanged" not in pull(member, f"{name}:1")
    member.ok("image", "verify", f"{name}:1")
    member.ctl("image", "import", layout.path, f"a@{origin}").refused("only a pull")


def test_platforms_and_zstd(member: Node, registry: Registry, layout: Layout) -> None:
    packed = [subprocess.check_output(["zstd"], input=layer) for layer in LAYERS]
    ours = layout.document(
        "manifest.v1+json", config=layout.blob("config.v1+json", image_config(LAYERS)),
        layers=[layout.blob("layer.v1.tar+zstd", layer) for layer in packed])
    arm = layout.image(LAYERS[:1], architecture="arm64")
    registry.push(layout, layout.index({"arm64": arm, "amd64": ours}), "multi", "both")
    registry.push(layout, layout.index({"arm64": arm}), "multi", "index")
    registry.push(layout, arm, "multi", "config")

    assert (pull(member, f"{registry.host}/multi:both")["digest"]
            == pull(member, f"{registry.host}/team/app:1")["digest"])
    for tag in "index", "config":
        member.ctl("image", "pull", f"{registry.host}/multi:{tag}").refused(
            "is for linux/arm64, not linux/amd64")


def test_run_pulls_what_is_missing(member: Node, registry: Registry, layout: Layout,
                                   busybox_root: Path) -> None:
    root = subprocess.check_output(["tar", "-c", "--owner=0", "--group=0", "-C", busybox_root, "."])
    registry.push(layout, layout.image([root, *LAYERS], CONFIG), "shell", "latest")
    name = f"{registry.host}/shell"
    member.ctl("run", "--pull", "never", name).refused("no image")
    member.ctl("run", "--pull", "soon", name).refused("missing, always or never")
    result = member.ctl("run", name)
    assert (result.ok(), result.err) == ("hello 65534 /etc 2\n", f"sandboxctl: pulling {name}\n")

    missing = member.ctl("create", f"{name}:ghost")
    assert missing.status == 125 and "MANIFEST_UNKNOWN" in missing.err


def test_a_name_without_a_host_needs_a_default(member: Node, registry: Registry) -> None:
    member.ctl("image", "pull", "team/app:1").refused("no registry", "setup --registry")
    member.ctl("run", "team/app:1").refused("there is no image")
    member.ctl("setup", "--registry", f"https://{registry.host}").refused("no scheme")
    member.ok("setup", "--registry", registry.host)
    try:
        image = pull(member, "team/app:1")
    finally:
        member.ok("setup", "--registry", "none")
    assert (image["name"], image["origin"]["repository"]) == (
        "team/app:1", f"{registry.host}/team/app")


def test_its_certificate_is_checked(member: Node, registry: Registry) -> None:
    name = f"{registry.host}/team/app:1"
    del member.env["SSL_CERT_FILE"]
    member.ctl("image", "pull", name).refused("certificate", "SSL_CERT_FILE")

    policy = save(member.home / "node-policy.json",
                  {"network": {"ca_files": [str(registry.certificate)]}})
    pull(member, name)
    policy.unlink()

    known = Path(member.env["HOME"], ".config/containers/certs.d", registry.host, "ca.crt")
    known.parent.mkdir(parents=True)
    known.symlink_to(registry.certificate)
    pull(member, name)
    known.unlink()


def test_auth_files(stranger: Node, registry: Registry, tmp_path: Path) -> None:
    name, good, bad = f"{registry.host}/team/app:1", {"auth": AUTH}, {"auth": "YTpi"}
    stranger.ctl("image", "pull", name).refused("wants credentials", "docker login")
    for variable, path, auths in [
        ("XDG_RUNTIME_DIR", "containers/auth.json",
         {registry.host: bad, f"{registry.host}/team": good, f"{registry.host}/team/a": bad}),
        ("XDG_CONFIG_HOME", "containers/auth.json", {registry.host: good, "127.0.0.1": bad}),
        ("DOCKER_CONFIG", "config.json",
         {f"https://{registry.host}/v1/": {"username": USER, "password": PASSWORD}}),
        ("REGISTRY_AUTH_FILE", "", {registry.host: good}),
    ]:
        save(tmp_path / variable / path, {"auths": auths})
        stranger.ok("image", "pull", name, env={variable: str(tmp_path / variable)})

    wrong = save(tmp_path / "wrong.json", {"auths": {registry.host: bad}})
    stranger.ctl("image", "pull", "--auth-file", wrong, name).refused("refused your credentials")
    wrong.write_text('{"auths":\n secret')
    assert "secret" not in stranger.ctl("image", "pull", "--auth-file", wrong, name).refused(
        "wrong.json", "line 2")
    stranger.ctl("image", "pull", "--auth-file", tmp_path / "ghost", name).refused("ghost")
    assert AUTH not in stranger.ok("audit", "show", "--json")


def test_credential_helpers(stranger: Node, registry: Registry, tmp_path: Path) -> None:
    name = f"{registry.host}/team/app:1"
    for helper, script in {
        "good": f"""[ "$1 $(cat) $KEYRING" = "get {registry.host} open" ] &&
                    echo '{json.dumps({"Username": USER, "Secret": PASSWORD})}'""",
        "empty": "echo credentials not found in native keychain; exit 1",
        "locked": "echo the keyring is locked; exit 1",
    }.items():
        (tmp_path / f"docker-credential-{helper}").write_text(f"#!/bin/bash\n{script}\n")
        (tmp_path / f"docker-credential-{helper}").chmod(0o755)
    stranger.env["DOCKER_CONFIG"] = str(tmp_path)
    env = {"PATH": f"{tmp_path}:{stranger.env['PATH']}", "KEYRING": "open"}

    cases: list[tuple[Json, int, str]] = [
        ({"credsStore": "good", "auths": {registry.host: {}}}, 0, ""),
        ({"credsStore": "locked", "credHelpers": {registry.host: "good"}}, 0, ""),
        ({"credsStore": "absent", "auths": {registry.host: {"auth": AUTH}}}, 0, "going on"),
        ({"credsStore": "empty"}, 125, "wants credentials"),
        ({"credHelpers": {registry.host: "locked"}}, 125, "the keyring is locked"),
        ({"credHelpers": {registry.host: "absent"}}, 125, "docker-credential-absent"),
    ]
    for settings, status, words in cases:
        save(tmp_path / "config.json", settings)
        result = stranger.ctl("image", "pull", name, env=env)
        assert result.status == status and words in result.err, settings


def test_pulls_at_once_all_succeed(member: Node, registry: Registry, layout: Layout) -> None:
    layers = [tarball([file(str(i), digest(bytes(i)).encode() * 9000)]) for i in range(6)]
    registry.push(layout, layout.image(layers), "crowded", "latest")
    pulls = [member.start("image", "pull", "--json", f"{registry.host}/crowded") for _ in range(3)]
    images = [json.loads(finish(process).ok()) for process in pulls]
    assert len({image["digest"] for image in images}) == 1
    assert sorted("unchanged" in image for image in images) == [False, True, True]
    member.ok("image", "verify", f"{registry.host}/crowded")
