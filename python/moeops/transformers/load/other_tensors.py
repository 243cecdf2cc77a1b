"""The tensors of a checkpoint that are not its experts'."""

from collections.abc import Callable, Mapping
from functools import partial

import torch

from moeops import Weight, dequantize

from .._mapped import MappedFiles
from .from_pretrained import Deferred
from .parts import checked_shape

Stored = torch.Tensor | Weight
# Says how each gets the memory that the model will keep it in, given the model's dtype.
Defer = Callable[[Mapping[str, Stored], torch.dtype], dict[str, Deferred]]


def defer_to_memory(
    files: MappedFiles, rest: Mapping[str, Stored], dtype: torch.dtype
) -> dict[str, Deferred]:
    return {
        key: Deferred(partial(_copy, key, stored, dtype), files) for key, stored in rest.items()
    }


def _copy(key: str, stored: Stored, dtype: torch.dtype) -> torch.Tensor:
    """Widens at once, to save a second copy. Only transformers knows what it may narrow."""
    if isinstance(stored, Weight):
        return as_tensor(key, stored, dtype)
    widens = stored.is_floating_point() and stored.itemsize < dtype.itemsize
    return stored.to(dtype if widens else stored.dtype, copy=True)


def as_tensor(key: str, stored: Stored, dtype: torch.dtype) -> torch.Tensor:
    """`dtype` is only for one that is quantized."""
    if not isinstance(stored, Weight):
        return stored
    checked_shape(key, stored)
    return torch.as_tensor(dequantize(stored, dtype=dtype))
