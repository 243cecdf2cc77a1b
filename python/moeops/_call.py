"""Gathers the arguments of one call into C."""

import ctypes
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from . import _context, _native
from ._arrays import (
    DTYPE_NAMES,
    DTYPES,
    DType,
    Library,
    UnfitError,
    View,
    _numpy,
    carrier,
    stand_in,
    unknown_dtype,
)
from ._arrays._libraries import library_of
from ._errors import MoeError

T = TypeVar("T")

_LIMITS = {
    **dict.fromkeys(("expert_ids", "row_map", "index", "positions"), (_native.MAX_SLOTS, "slots")),
    **dict.fromkeys(
        ("cum_count", "counts", "capacity", "expert_map"), (_native.MAX_EXPERTS, "experts")
    ),
}


def _spread(view: View, itemsize: int) -> View:
    """C refuses strides that are all zero, so one value that fills a tensor becomes a line."""
    address, dtype, shape, _, _ = view
    shortest = shape.index(min(shape))
    line = np.tile(np.frombuffer(ctypes.string_at(address, itemsize), np.uint8), shape[shortest])
    strides = tuple(int(axis == shortest) for axis in range(len(shape)))
    return _native.address(line), dtype, shape, strides, line


class Call:
    """`fields` holds the C arguments by name, and keeps their memory alive."""

    __slots__ = ("_any_strides", "_library", "_op", "_written", "fields")

    def __init__(self, op: str, *, any_strides: bool = False) -> None:
        """`any_strides` is for an op that takes inputs whose strides are all zero."""
        self._any_strides = any_strides
        self._op = op
        self._library: Library = _numpy
        self._written: list[tuple[Library, Any]] = []
        self.fields: dict[str, Any] = {}

    def error(self, message: str, status: str = "MOE_ERR_ARGUMENT") -> MoeError:
        return MoeError(f"{self._op}: {message}", status)

    def wrong_type(self, name: str, value: object, wanted: str) -> TypeError:
        return TypeError(
            f"{self._op}: {name} is of type {type(value).__name__}, but must be {wanted}"
        )

    def library(self, name: str, array: object) -> Library:
        library = library_of(array)
        if library is None:
            raise self.wrong_type(name, array, "a NumPy array or a PyTorch tensor")
        return library

    def view(self, name: str, array: Any, *, weight: bool = False, written: bool = False) -> View:
        """Checks and describes an array. A weight may require grad, as a parameter does."""
        library = self.library(name, array)
        try:
            view = library.view(array)
            if not weight:
                library.check_gradient(array)
            if written:
                library.check_writable(array)
                self._written.append((library, array))
        except UnfitError as unfit:
            if not weight or (dtype := stand_in(name.rpartition(".")[2], array)) is None:
                raise self.error(f"{name} {unfit}", unfit.status) from None
            view = self.view(name, library.reinterpret(array, DTYPE_NAMES[carrier(dtype)]))
            return view[0], dtype, *view[2:]
        _, _, shape, strides, _ = view
        # C checks these too, but only after memory has been taken for the outputs.
        if name in _LIMITS and (count := math.prod(shape)) > _LIMITS[name][0]:
            most, unit = _LIMITS[name]
            raise self.error(f"{name} has {count} {unit}, but the limit is {most}", "MOE_ERR_SHAPE")
        if any(strides) or math.prod(shape) <= 1:
            return view
        if written:
            raise self.error(f"{name} is one element, broadcast to {list(shape)}", "MOE_ERR_ALIAS")
        return view if self._any_strides else _spread(view, array.itemsize)

    def follow(self, name: str, array: object) -> None:
        """Makes the outputs belong to this array's library."""
        self._library = self.library(name, array)

    def main(self, name: str, array: object) -> int:
        """Adds the input whose library the outputs belong to, and returns its dtype."""
        self.follow(name, array)
        return self.read(name, array)

    def read(self, name: str, array: object) -> int:
        """Adds an input, and returns its dtype."""
        view = self.fields[name] = self.view(name, array)
        return view[1]

    def optional(self, **arrays: object) -> None:
        for name, array in arrays.items():
            if array is not None:
                self.fields[name] = self.view(name, array)

    def write(self, name: str, array: object) -> None:
        """Adds an array of the caller's as an output."""
        self.fields[name] = self.view(name, array, written=True)

    def allocate(self, name: str, shape: Sequence[int], dtype: int) -> tuple[Any, View]:
        try:
            return self._library.allocate(shape, dtype)
        except UnfitError as unfit:
            raise self.error(f"{name} {unfit}", unfit.status) from None
        except (MemoryError, RuntimeError, ValueError) as failure:
            message = f"cannot allocate {name}, of shape {list(shape)}"
            raise self.error(message, "MOE_ERR_MEMORY") from failure

    def output(self, name: str, shape: Sequence[int], dtype: int, given: object = None) -> Any:
        """Adds an output, which is a new array unless the caller has given one."""
        if given is not None:
            self.write(name, given)
            return given
        array, self.fields[name] = self.allocate(name, shape, dtype)
        return array

    def integer(self, name: str, value: Any) -> int:
        try:
            return operator.index(value)
        except TypeError:
            raise self.wrong_type(name, value, "an integer") from None

    def length(self, name: str, value: int, least: int = 0, most: int = _native.MAX_EXPERTS) -> int:
        """Checks an argument that C takes from the shape of an output."""
        value = self.integer(name, value)
        if not least <= value <= most:
            raise self.error(f"{name} is {value}, but must be from {least} to {most}")
        return value

    def dtype(self, dtype: "DType | None") -> int:
        """The C dtype that a name or a dtype of either library stands for. None is float32."""
        name = "float32" if dtype is None else str(dtype).lower().removeprefix("torch.")
        if name not in DTYPES and isinstance(dtype, type):
            name = np.dtype(dtype).name
        if name not in DTYPES:
            unfit = unknown_dtype(name)
            raise self.error(f"dtype {unfit}", unfit.status)
        return DTYPES[name]

    def ask(self, question: Callable[[Any, str, dict[str, Any]], T], weight: dict[str, Any]) -> T:
        """Asks C about a weight. A refusal names this op, the one that the caller knows."""
        try:
            return question(_context.current().handle, self._op, weight)
        except MoeError as error:
            raise self.error(error.message.partition(": ")[2], error.status) from None

    def run(self, **others: object) -> None:
        self.fields.update(others)
        _native.run(_context.current().handle, self._op, self.fields)
        for library, array in self._written:
            library.note_written(array)


def axis(shape: Sequence[int], index: int) -> int:
    """An axis's length, or 0 if there is none: C then says what is wrong with the input."""
    return shape[index] if -len(shape) <= index < len(shape) else 0
