"""The folder OUT.partial, which holds a job until it is done, so that a stopped one can go on."""

import fcntl
import json
import os
import shutil
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, TypeVar

from moeops._replacing import PREFIX, replacing, sync

T = TypeVar("T")


class Work:
    """`result` becomes OUT, in one rename. Beside it are the records of the steps so far."""

    def __init__(self, out: Path, exits: ExitStack) -> None:
        self.out = out.resolve()
        if self.out.exists() and (not self.out.is_dir() or any(self.out.iterdir())):
            raise FileExistsError(f"{out} exists already: remove it, or choose another name")
        if self.out.is_mount() or self.out == Path.cwd():
            raise ValueError(f"{out} cannot be replaced: name a new folder inside it")
        self.folder = self.out.with_name(f"{self.out.name}.partial")
        self.result = self.folder / "model"
        # The work on a private OUT is private too.
        self.folder.mkdir(0o700 if self.out.exists() else 0o777, parents=True, exist_ok=True)
        self._lock(exits)
        leftovers = list(self.folder.glob(f"**/{PREFIX}*"))
        if not (self.folder / "job.json").exists() and set(self.folder.rglob("*")) - {
            *leftovers,
            self.result,
        }:
            raise FileExistsError(f"{self.folder} is in the way, and is not the work of moeops")
        for leftover in leftovers:
            leftover.unlink()
        exits.callback(self._remove_if_empty)

    def _lock(self, exits: ExitStack) -> None:
        descriptor = os.open(self.folder, os.O_RDONLY)
        exits.callback(os.close, descriptor)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise FileExistsError(f"another process is at work in {self.folder}") from None

    def _remove_if_empty(self) -> None:
        with suppress(OSError):
            self.folder.rmdir()

    def claim(self, job: dict[str, Any]) -> None:
        """Refuses to mix this job's layers with those of another."""
        if not any(self.result.glob("*")) and not (self.folder / "tokens.json").exists():
            (self.folder / "job.json").unlink(missing_ok=True)  # Nothing is lost.
        earlier = self.once("job", lambda: job)
        if changed := [key for key in job if job[key] != earlier.get(key)]:
            raise ValueError(
                f"{self.folder} was begun with another {changed[0]}: give the same arguments "
                "again to go on, or remove it to start anew"
            )
        self.result.mkdir(exist_ok=True)

    def once(self, name: str, step: Callable[[], T]) -> T:
        """The result of a step that an earlier run may have done."""
        path = self.folder / f"{name}.json"
        if not path.exists():
            text = json.dumps(step())
            with replacing(path) as file:
                file.write(text.encode())
        result: T = json.loads(path.read_bytes())
        return result

    def keep_only(self, paths: Iterable[Path]) -> None:
        for path in set(self.result.glob("*.safetensors")) - set(paths):
            path.unlink()

    def finish(self) -> None:
        for path in (*self.result.rglob("*"), self.result):
            sync(path)
        if self.out.exists():
            with suppress(PermissionError):
                os.chown(self.result, self.out.stat().st_uid, self.out.stat().st_gid)
            shutil.copymode(self.out, self.result)
        self.result.replace(self.out)
        sync(self.out.parent)
        shutil.rmtree(self.folder, ignore_errors=True)
