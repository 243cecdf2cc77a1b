"""Writes a file whole or not at all."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Writes beside `path` and renames, so a mapping of the old file keeps the old bytes."""
    with tempfile.TemporaryDirectory(prefix=".moeops-", dir=path.parent) as folder:
        new = Path(folder, "new")
        try:
            with new.open("wb") as file:
                yield file
        except OSError as error:
            raise OSError(f"could not write {path}: {error}") from error
        if path.exists():
            shutil.copymode(path, new)
        sync(new)
        new.replace(path)
    sync(path.parent)


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
