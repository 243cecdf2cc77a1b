"""Windows of tokens that a model writes itself, to calibrate on."""

import itertools
import os
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import torch
import transformers
from torch.utils._pytree import tree_leaves

from .._progress import progress
from .observe import evaluating
from .openings import OPENINGS

SAMPLED_WINDOWS, SAMPLED_LENGTH = 104, 128
CACHE_BYTES = 3 << 29

Windows = list[list[int]]
Place = str | os.PathLike[str]  # of the tokenizer: a folder, or a name on the hub


def sample(model: Any, place: Place, shown: bool = True) -> Windows:
    """The model goes on from each opening. It may not end the text."""
    length = longest(model, SAMPLED_LENGTH)
    generator = torch.Generator().manual_seed(0)
    with evaluating(model), torch.device("cpu"):
        ids = torch.full((SAMPLED_WINDOWS, length), -1)
        for row, opening in zip(ids, itertools.cycle(_openings(model, place, generator))):
            row[: len(opening)] = torch.tensor(opening[:length])
        end = model.generation_config.eos_token_id
        ends = torch.tensor([] if end is None else end, dtype=torch.long).flatten()
        rounds = -(-SAMPLED_WINDOWS * _cache_bytes(model, ids[:1].abs()) // CACHE_BYTES)
        with progress("Sampling", ids[:, 1:].numel(), "token", shown) as bar:
            for batch in ids.chunk(max(rounds, 1)):
                cache: dict[str, Any] = {}
                for i in range(1, length):
                    output = model(input_ids=batch[:, i - 1 : i], use_cache=True, **cache)
                    cache, logits = _cache_of(output), output.logits[:, 0].float()
                    logits[:, ends[ends < logits.shape[1]]] = -torch.inf
                    drawn = _draw(logits, generator)
                    batch[:, i] = torch.where(batch[:, i] < 0, drawn, batch[:, i])
                    bar.update(len(batch))
    windows: Windows = ids.tolist()
    return windows


def _openings(model: Any, place: Place, generator: torch.Generator) -> Windows:
    """Some models have no tokenizer, or one only as remote code. They start from random tokens."""
    with suppress(ValueError):
        if place and all(windows := tokenize(model, place, OPENINGS, SAMPLED_LENGTH)):
            return windows
    return torch.randint(_vocabulary(model), (SAMPLED_WINDOWS, 1), generator=generator).tolist()


def _draw(logits: torch.Tensor, generator: torch.Generator) -> torch.Tensor:
    """torch.multinomial would draw a random number for every token of the vocabulary."""
    sums = logits.softmax(1).cumsum(1)
    if not sums[:, -1].isfinite().all():
        raise ValueError("the model's logits are not finite")
    points = (1 - torch.rand(len(sums), 1, generator=generator)) * sums[:, -1:]
    return torch.searchsorted(sums, points)[:, 0]


def tokenize(model: Any, place: Place, texts: Sequence[str], length: int) -> Windows:
    try:
        tokenizer: Any = transformers.AutoTokenizer.from_pretrained(place, trust_remote_code=False)
    except (OSError, ValueError, TypeError, ImportError) as error:
        raise ValueError(f"cannot load the model's tokenizer: {error}") from error
    windows: Windows = tokenizer(list(texts), truncation=True, max_length=length)["input_ids"]
    if (most := max(itertools.chain([0], *windows))) >= (count := _vocabulary(model)):
        raise ValueError(f"the tokenizer gives the id {most}, but the model has {count} tokens")
    return windows


def _cache_of(output: Any) -> dict[str, Any]:
    """As an argument for the next call. Its name varies with the model and with transformers."""
    found = {name: part for name, part in output.items() if hasattr(part, "layers")}
    if not found:
        raise ValueError("this model has no cache to sample with: give it a text for calibration")
    return found


def _cache_bytes(model: Any, window: torch.Tensor) -> int:
    (cache,) = _cache_of(model(input_ids=window, use_cache=True)).values()
    parts = tree_leaves([vars(layer) for layer in cache.layers])
    return sum(part.nbytes for part in parts if isinstance(part, torch.Tensor))


def longest(model: Any, length: int) -> int:
    config = model.config.get_text_config()
    return min(length, getattr(config, "max_position_embeddings", None) or length)


def _vocabulary(model: Any) -> int:
    return len(model.get_input_embeddings().weight)
