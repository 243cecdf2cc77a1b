"""Windows of tokens to calibrate on and to measure on: from a file, or sampled from the model."""

import itertools
import sys
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, NamedTuple

import torch
import transformers
from torch.utils._pytree import tree_leaves

from .openings import OPENINGS
from .progress import progress
from .source import Source

ENOUGH_TOKENS = 12288
HELD_OUT = 13  # one window in so many
FILE_WINDOWS, FILE_LENGTH = 26, 512
WINDOW_BYTES = 1500  # at least, for each of a file's windows
SAMPLED_WINDOWS, SAMPLED_LENGTH = 104, 128
CACHE_BYTES = 3 << 29

Windows = list[list[int]]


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
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} is not UTF-8 text: {error}") from error


def from_text(source: Source, folder: Path, path: Path, text: str) -> Windows:
    """From all over the text, since variety matters more than length."""
    count = max(min(len(text.encode()) // WINDOW_BYTES, FILE_WINDOWS), 2)
    step, length = len(text) // count, _longest(source, FILE_LENGTH)
    parts = [text[i * step :][: min(step, 16 * length)] for i in range(count)]
    windows = [window for window in _tokenize(source, folder, parts, length) if len(window) > 2]
    if len(windows) < 2:
        raise ValueError(f"{path} has too few tokens to calibrate and to measure on")
    if (tokens := sum(map(len, windows))) < ENOUGH_TOKENS * 3 // 4:
        advice = f"{ENOUGH_TOKENS} or more do better, as does the model's own text"
        print(f"warning: {path} gives only {tokens} tokens; {advice}", file=sys.stderr)
    return windows


@torch.no_grad()
def sample(source: Source, folder: Path) -> Windows:
    """The model goes on from each opening. It may not end the text."""
    model, length = source.model, _longest(source, SAMPLED_LENGTH)
    generator = torch.Generator().manual_seed(0)
    ids = torch.full((SAMPLED_WINDOWS, length), -1)
    for row, opening in zip(ids, itertools.cycle(_openings(source, folder, generator))):
        row[: len(opening)] = torch.tensor(opening[:length])
    end = model.generation_config.eos_token_id
    ends = torch.tensor([] if end is None else end, dtype=torch.long).flatten()
    with ExitStack() as undo:
        for module in source.modules.values():
            undo.enter_context(module.register_forward_hook(lambda *_: source.files.release()))
        rounds = -(-SAMPLED_WINDOWS * _cache_bytes(model, ids[:1].abs()) // CACHE_BYTES)
        bar = undo.enter_context(progress("Sampling", ids[:, 1:].numel(), "token"))
        for batch in ids.chunk(max(rounds, 1)):
            cache: dict[str, Any] = {}
            for i in range(1, length):
                output = model(input_ids=batch[:, i - 1 : i], use_cache=True, **cache)
                cache, logits = _cache_of(output), output.logits[:, 0]
                logits[:, ends[ends < logits.shape[1]]] = -torch.inf
                batch[:, i] = torch.where(batch[:, i] < 0, _draw(logits, generator), batch[:, i])
                bar.update(len(batch))
    windows: Windows = ids.tolist()
    return windows


def _openings(source: Source, folder: Path, generator: torch.Generator) -> Windows:
    """Some models have a tokenizer only as remote code. They start from random tokens."""
    with suppress(ValueError):
        if all(windows := _tokenize(source, folder, OPENINGS, SAMPLED_LENGTH)):
            return windows
    return torch.randint(_vocabulary(source), (SAMPLED_WINDOWS, 1), generator=generator).tolist()


def _draw(logits: torch.Tensor, generator: torch.Generator) -> torch.Tensor:
    """torch.multinomial would draw a random number for every token of the vocabulary."""
    sums = logits.softmax(1).cumsum(1)
    if not sums[:, -1].isfinite().all():
        raise ValueError("the model's logits are not finite")
    points = (1 - torch.rand(len(sums), 1, generator=generator)) * sums[:, -1:]
    return torch.searchsorted(sums, points)[:, 0]


def _tokenize(source: Source, folder: Path, texts: Sequence[str], length: int) -> Windows:
    try:
        tokenizer: Any = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    except (OSError, ValueError, TypeError) as error:
        raise ValueError(f"cannot load the model's tokenizer: {error}") from error
    windows: Windows = tokenizer(list(texts), truncation=True, max_length=length)["input_ids"]
    if (most := max(itertools.chain([0], *windows))) >= (count := _vocabulary(source)):
        raise ValueError(f"the tokenizer gives the id {most}, but the model has {count} tokens")
    return windows


def _cache_of(output: Any) -> dict[str, Any]:
    """As an argument for the next call. Its name varies with the model and with transformers."""
    found = {name: part for name, part in output.items() if hasattr(part, "layers")}
    if not found:
        raise ValueError("this model has no cache to sample with: give --calibration FILE")
    return found


def _cache_bytes(model: Any, window: torch.Tensor) -> int:
    (cache,) = _cache_of(model(input_ids=window, use_cache=True)).values()
    parts = tree_leaves([vars(layer) for layer in cache.layers])
    return sum(part.nbytes for part in parts if isinstance(part, torch.Tensor))


def _longest(source: Source, length: int) -> int:
    config = source.model.config.get_text_config()
    return min(length, getattr(config, "max_position_embeddings", None) or length)


def _vocabulary(source: Source) -> int:
    return len(source.model.get_input_embeddings().weight)
