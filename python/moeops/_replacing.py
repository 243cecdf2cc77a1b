"""Writes a file whole or not at all."""

import contextlib
import os
import secrets
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

PREFIX = ".moeops-"


@contextlib.contextmanager
def writing(what: Path | str) -> Iterator[None]:
    """The system's errors in writing name no file."""
    try:
        yield
    except OSError as error:
        raise type(error)(f"could not write {what}: {error}") from error


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Writes beside `path` and renames, so a mapping of the old file keeps the old bytes."""
    name = PREFIX + secrets.token_hex(8)
    with writing(path), contextlib.ExitStack() as exits:
        folder = os.open(path.parent, os.O_RDONLY)
        exits.callback(os.close, folder)
        exits.callback(path.with_name(name).unlink, missing_ok=True)
        with open(_create(folder, name), "wb") as file:
            yield file
            file.flush()
            if path.exists():
                os.fchmod(file.fileno(), stat.S_IMODE(path.stat().st_mode))
            os.fsync(file.fileno())
            if not path.with_name(name).exists():
                os.link(f"/proc/self/fd/{file.fileno()}", name, dst_dir_fd=folder)
        path.with_name(name).replace(path)
        os.fsync(folder)


def _create(folder: int, name: str) -> int:
    """A file with no name yet leaves nothing if the process is killed. NFS has no such files."""
    try:
        return os.open(".", os.O_TMPFILE | os.O_WRONLY, 0o666, dir_fd=folder)
    except (AttributeError, OSError):
        return os.open(name, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o666, dir_fd=folder)


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        with writing(path):
            os.fsync(descriptor)
    finally:
        os.close(descriptor)
