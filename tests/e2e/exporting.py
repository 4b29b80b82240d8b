"""Reads and writes an exported checkpoint with none of the product's code, as a forger would."""

import hashlib
import json
import os
import struct
from dataclasses import dataclass
from pathlib import Path

from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from archives import Json
from harness import MIB

OPENING = b"sbxdckpt" + struct.pack("<I", 1)
SALT, TAG = 20, 16


def key_of(header: bytes, passphrase: bytes) -> AESGCM:
    return AESGCM(hashlib.scrypt(passphrase, salt=header[-SALT:], n=1 << 17, r=8, p=1,
                                 maxmem=256 * MIB, dklen=32))


def nonce(number: int, size: int) -> bytes:
    return struct.pack("<QI", number, size < MIB)


@dataclass
class Export:
    manifest: Json
    files: list[tuple[Json, bytes]]

    @classmethod
    def read(cls, path: Path, passphrase: bytes) -> "Export":
        with path.open("rb") as file:
            header = file.read(len(OPENING) + SALT)
            assert header.startswith(OPENING)
            key, chunks = key_of(header, passphrase), iter(lambda: file.read(MIB + TAG), b"")
            plain = b"".join(key.decrypt(nonce(number, len(chunk) - TAG), chunk, header)
                             for number, chunk in enumerate(chunks))
        at = 8 + int.from_bytes(plain[:8], "little")
        export = cls(json.loads(plain[8:at]), [])
        for entry in export.manifest.pop("files"):
            size = entry.pop("size")
            export.files.append((entry, plain[at:at + size]))
            at += size
        assert at == len(plain)
        return export

    def write(self, path: Path, passphrase: bytes) -> None:
        entries = [{**entry, "size": len(content)} for entry, content in self.files]
        text = json.dumps({**self.manifest, "files": entries}).encode()
        plain = b"".join([struct.pack("<Q", len(text)), text, *(pair[1] for pair in self.files)])
        header = OPENING + os.urandom(SALT)
        key = key_of(header, passphrase)
        with path.open("wb") as file:
            file.write(header)
            for at in range(0, len(plain) + 1, MIB):
                chunk = plain[at:at + MIB]
                file.write(key.encrypt(nonce(at // MIB, len(chunk)), chunk, header))

    def with_path(self, old: bytes, new: bytes) -> "Export":
        """Changes the workspace's list of files, and gives the list its right digest."""
        [catalog] = [content for entry, content in self.files
                     if entry.get("path", "").endswith(".catalog")]
        assert catalog.count(old) == 1 and len(old) == len(new)
        forged = catalog.replace(old, new)
        before, after = (hashlib.sha256(content).hexdigest() for content in (catalog, forged))
        return Export(self.manifest, [
            ({key: value.replace(before, after) for key, value in entry.items()},
             forged if content is catalog else content.replace(before.encode(), after.encode()))
            for entry, content in self.files])
