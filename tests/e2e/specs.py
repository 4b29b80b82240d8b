"""Writes specs and builds them, and reads the files of what comes out."""

import json
from pathlib import Path
from typing import Any

from archives import Json, Node as Inode, read_image
from harness import Node, Result


def write_spec(folder: Path, spec: Json) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "app.json").write_text(json.dumps(spec, indent=1))
    return folder / "app.json"


def build(node: Node, folder: Path, spec: Json, *flags: str, **options: Any) -> Result:
    """Makes the image "app"."""
    return node.ctl("image", "build", *flags, write_spec(folder, spec), **options)


def digest_of(node: Node, name: str) -> str:
    return str(node.json("image", "inspect", name)["digest"])


def files_of(node: Node, name: str = "app") -> dict[str, Inode]:
    return read_image(node.home / "images", node.json("image", "inspect", name))


def names_in(node: Node) -> list[str]:
    """Holds too, which `image ls` leaves out."""
    return sorted(path.stem for path in node.home.glob("images/names/*"))


def set_policy(node: Node, **images: Any) -> Path:
    (node.home / "node-policy.json").write_text(json.dumps({"images": images}))
    return node.home / "node-policy.json"
