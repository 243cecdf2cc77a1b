"""Notices when PyTorch has moved or freed the memory of a weight, as `share_memory_` does.

Nothing can pin a storage, and nothing reports such a change, so every call has to ask. It asks only
about the banks that it will read, which makes the cost follow the work and not the banks.
"""

import ctypes
import itertools
import operator
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import _native
from . import View

_INDEX_TYPES: dict[int, np.dtype[Any]] = {
    _native.I32: np.dtype(np.int32),
    _native.I64: np.dtype(np.int64),
}
# Up to here, asking about everything is as quick as reading the ids.
_FEW_PROBES = 64
# One type for every length, since ctypes is slow to make one.
_Memory: Any = ctypes.c_char * sys.maxsize


class _Storages:
    def __init__(self, views: Iterable[View]) -> None:
        storages = {id(view[-1]): view[-1] for view in views if hasattr(view[-1], "data_ptr")}
        self.probes: list[Callable[[], int]] = [
            probe for storage in storages.values() for probe in (storage.data_ptr, storage.nbytes)
        ]
        self._places = [probe() for probe in self.probes]

    def unmoved(self) -> bool:
        return [*map(operator.call, self.probes)] == self._places


class Watch:
    """Where each bank's memory was when it was described."""

    def __init__(self, views: Sequence[Sequence[View]], sizes: Iterable[int]) -> None:
        """Both go by bank: its arrays, and its number of experts."""
        self._all = _Storages(itertools.chain(*views))
        self._bank_count = len(views)
        self._by_expert: dict[int, _Storages] = {}
        if len(self._all.probes) > _FEW_PROBES:
            banks = map(itertools.repeat, map(_Storages, views), sizes)
            self._by_expert = dict(enumerate(itertools.chain(*banks)))

    def all_unmoved(self) -> bool:
        return self._all.unmoved()

    def unmoved(self, arguments: dict[str, Any]) -> bool:
        """For a call of moe_layer or moe_expert_ffn."""
        if not self._by_expert or (experts := _experts_read(arguments, self._bank_count)) is None:
            return self._all.unmoved()
        banks = filter(None, set(map(self._by_expert.get, experts)))
        return all(map(_Storages.unmoved, banks))


def _experts_read(arguments: dict[str, Any], most: int) -> Iterable[int] | None:
    """None if the ids outnumber `most`, or make no sense. C has not checked them yet."""
    if "expert_ids" not in arguments:
        counts = _indices(arguments.get("counts") or arguments.get("cum_count"), 1)
        if counts is None:
            return None
        busy = counts != 0
        if "counts" not in arguments:
            busy[1:] = counts[1:] != counts[:-1]
        return [*busy.nonzero()[0].tolist()]
    ids = _indices(arguments["expert_ids"], 2)
    if ids is None or ids.size > most:
        return None
    found: list[int] = ids.ravel().tolist()
    if "expert_map" not in arguments:
        return found
    if (local := _indices(arguments["expert_map"], 1)) is None:
        return None
    return [local.item(i) for i in found if 0 <= i < len(local)]


def _indices(view: View | None, axes: int) -> NDArray[Any] | None:
    """The very memory that C will read. `Tensor.numpy` would forbid the caller to resize it."""
    if view is None or view[1] not in _INDEX_TYPES or len(view[2]) != axes:
        return None
    address, code, shape, strides, _ = view
    dtype = _INDEX_TYPES[code]
    steps = [stride * dtype.itemsize for stride in strides]
    return np.ndarray(shape, dtype, _Memory.from_address(address), 0, steps)
