"""Windows of tokens to calibrate on and to measure on: from a file, or sampled from the model."""

import sys
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import charset_normalizer
import torch

from moeops.transformers.quantize.sampling import Windows, longest, sample, tokenize

from .source import Source

ENOUGH_TOKENS = 12288
HELD_OUT = 13  # one window in so many
FILE_WINDOWS, FILE_LENGTH = 26, 512
WINDOW_BYTES = 1500  # at least, for each of a file's windows


class Texts(NamedTuple):
    calibration: list[torch.Tensor]  # batches of token ids
    held_out: list[torch.Tensor]


def divide(windows: Windows) -> Texts:
    """Short windows of one length go together, since the experts do better on more tokens."""
    held_out = range(min(HELD_OUT, len(windows)) // 2, len(windows), HELD_OUT)
    return Texts(
        _batches([window for i, window in enumerate(windows) if i not in held_out]),
        _batches([windows[i] for i in held_out]),
    )


def _batches(windows: Windows) -> list[torch.Tensor]:
    return [
        batch
        for length in sorted(set(map(len, windows)), reverse=True)
        for batch in torch.tensor([window for window in windows if len(window) == length]).split(
            FILE_LENGTH // length
        )
    ]


def read_text(path: Path) -> str:
    data = path.read_bytes()
    # The library would take valid UTF-8 for Windows-1252 whenever that looks tidier.
    is_utf8 = data.decode(errors="replace").encode() == data
    encodings = ["utf_16", "utf_16_le" if 0 in data else "utf_8" if is_utf8 else "cp1252"]
    found = charset_normalizer.from_bytes(
        data, threshold=0.5, cp_isolation=encodings, preemptive_behaviour=False
    ).best()
    if found is None:
        raise ValueError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252")
    return str(found).replace("\r\n", "\n").replace("\r", "\n")


def from_text(source: Source, folder: Path, path: Path, text: str) -> Windows:
    """From all over the text, since variety matters more than length."""
    count = max(min(len(text.encode()) // WINDOW_BYTES, FILE_WINDOWS), 2)
    step, length = len(text) // count, longest(source.model, FILE_LENGTH)
    parts = [text[i * step :][: min(step, 16 * length)] for i in range(count)]
    windows = [
        window for window in tokenize(source.model, folder, parts, length) if len(window) > 2
    ]
    if len(windows) < 2:
        raise ValueError(f"{path} has too few tokens to calibrate and to measure on")
    if (tokens := sum(map(len, windows))) < ENOUGH_TOKENS * 3 // 4:
        advice = f"{ENOUGH_TOKENS} or more do better, as does the model's own text"
        print(f"warning: {path} gives only {tokens} tokens; {advice}", file=sys.stderr)
    return windows


def from_model(source: Source, folder: Path) -> Windows:
    with ExitStack() as undo:
        for module in source.modules.values():
            undo.enter_context(module.register_forward_hook(lambda *_: source.files.release()))
        return sample(source.model, folder)
