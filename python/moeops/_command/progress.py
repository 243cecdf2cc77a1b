"""Progress bars."""

import sys
from typing import Any

from tqdm import tqdm  # type: ignore[import-untyped]


def progress(title: str, total: int, unit: str, done: int = 0) -> Any:
    """A log file gets fewer updates than a terminal."""
    seconds = 0.2 if sys.stderr.isatty() else 10
    return tqdm(None, title, total, unit=unit, initial=done, mininterval=seconds, smoothing=0)
