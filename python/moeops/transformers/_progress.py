"""Progress bars."""

import sys
from typing import Any

from tqdm.auto import tqdm  # type: ignore[import-untyped]


def progress(title: str, total: int, unit: str, shown: bool = True) -> Any:
    """A log file gets fewer updates than a terminal."""
    seconds = 0.2 if sys.stderr.isatty() else 10
    return tqdm(None, title, total, unit=unit, mininterval=seconds, smoothing=0, disable=not shown)
