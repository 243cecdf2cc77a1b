"""Windows of tokens to calibrate on and to measure on: from a file, or sampled from the model."""

import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import torch
import transformers
from torch.utils._pytree import tree_leaves

from .progress import progress
from .source import Source

ENOUGH_TOKENS = 12288
HELD_OUT = 13  # one window in so many
FILE_WINDOWS, FILE_LENGTH = 26, 512
CHARACTERS = 1500  # at least, for each of a file's windows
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
    try:
        tokenizer: Any = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    except (OSError, ValueError, TypeError) as error:
        raise ValueError(f"--calibration needs the model's tokenizer: {error}") from error
    count = max(min(len(text) // CHARACTERS, FILE_WINDOWS), 2)
    step, length = len(text) // count, _longest(source, FILE_LENGTH)
    parts = [text[i * step :][: min(step, 16 * length)] for i in range(count)]
    windows: Windows = tokenizer(parts, truncation=True, max_length=length)["input_ids"]
    windows = [window for window in windows if len(window) > 2]
    if len(windows) < 2:
        raise ValueError(f"{path} has too few tokens to calibrate and to measure on")
    if (most := max(map(max, windows))) >= (vocabulary := _vocabulary(source)):
        raise ValueError(
            f"the tokenizer gives the id {most}, but the model has {vocabulary} tokens"
        )
    if (tokens := sum(map(len, windows))) < ENOUGH_TOKENS * 3 // 4:
        advice = f"{ENOUGH_TOKENS} or more do better, as does the model's own text"
        print(f"warning: {path} gives only {tokens} tokens; {advice}", file=sys.stderr)
    return windows


@torch.no_grad()
def sample(source: Source) -> Windows:
    """Each starts at a random token, and every other one after BOS, as texts come both ways."""
    model, length = source.model, _longest(source, SAMPLED_LENGTH)
    generator = torch.Generator().manual_seed(0)
    ids = torch.randint(_vocabulary(source), (SAMPLED_WINDOWS, length), generator=generator)
    bos = getattr(model.config.get_text_config(), "bos_token_id", None)
    if bos in range(_vocabulary(source)):
        ids[::2, 0] = bos
    with ExitStack() as undo:
        for module in source.modules.values():
            undo.enter_context(module.register_forward_hook(lambda *_: source.files.release()))
        rounds = -(-SAMPLED_WINDOWS * _cache_bytes(model, ids[:1]) // CACHE_BYTES)
        bar = undo.enter_context(progress("Sampling", ids[:, 1:].numel(), "token"))
        for batch in ids.chunk(max(rounds, 1)):
            cache = None
            for i in range(1, length):
                output = model(input_ids=batch[:, i - 1 : i], past_key_values=cache, use_cache=True)
                cache, odds = output.past_key_values, output.logits[:, 0].softmax(-1)
                if not odds.isfinite().all():
                    raise ValueError("the model's logits are not finite")
                drawn = torch.multinomial(odds, 1, generator=generator)[:, 0]
                given = (batch[:, 0] == bos) & (i == 1) if bos is not None else torch.tensor(False)
                batch[:, i] = torch.where(given, batch[:, i], drawn)
                bar.update(len(batch))
    windows: Windows = ids.tolist()
    return windows


def _cache_bytes(model: Any, window: torch.Tensor) -> int:
    cache = model(input_ids=window, use_cache=True).past_key_values
    parts = tree_leaves([vars(layer) for layer in cache.layers])
    return sum(part.nbytes for part in parts if isinstance(part, torch.Tensor))


def _longest(source: Source, length: int) -> int:
    config = source.model.config.get_text_config()
    return min(length, getattr(config, "max_position_embeddings", None) or length)


def _vocabulary(source: Source) -> int:
    return len(source.model.get_input_embeddings().weight)
