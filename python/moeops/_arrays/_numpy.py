"""`_arrays.Library` for NumPy."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import _native
from . import DTYPE_NAMES, DTYPES, UnfitError, View, unknown_dtype


@functools.cache
def _code(dtype: np.dtype[Any]) -> int:
    if dtype.name not in DTYPES:
        raise unknown_dtype(dtype)
    if not dtype.isnative:
        raise UnfitError(f"is {dtype.str}, but must be in native byte order", "MOE_ERR_DTYPE")
    return DTYPES[dtype.name]


@functools.cache
def dtype_of(code: int) -> np.dtype[Any]:
    if code in (_native.BF16, _native.F8_E4M3, _native.F8_E5M2):
        import ml_dtypes  # noqa: F401 (importing it teaches NumPy the names)
    return np.dtype(DTYPE_NAMES[code])


def _strides(array: NDArray[Any]) -> tuple[int, ...]:
    size = array.itemsize
    strides = []
    for axis, stride in enumerate(array.strides):
        if stride >= 0 and stride % size == 0:
            strides.append(stride // size)
        elif array.shape[axis] == 1 or array.size == 0:
            strides.append(1)  # It is never stepped along.
        else:
            raise UnfitError(
                f"has strides of {array.strides} bytes, but each must be a multiple of {size} and "
                "not negative; numpy.ascontiguousarray makes a copy that fits",
                "MOE_ERR_SHAPE",
            )
    return tuple(strides)


def view(array: NDArray[Any]) -> View:
    # Asking the type first spares plain arrays the import of numpy.ma.
    if type(array) is not np.ndarray and isinstance(array, np.ma.MaskedArray):
        raise UnfitError(
            "is a masked array, whose mask would be ignored; pass its filled() or its data",
            "MOE_ERR_UNSUPPORTED",
        )
    code = _code(array.dtype)
    return _native.address(array), code, array.shape, _strides(array), array


def check_gradient(array: NDArray[Any]) -> None:
    """NumPy has no gradients."""


def check_writable(array: NDArray[Any]) -> None:
    if not array.flags.writeable:
        raise UnfitError("is read-only, but this op writes to it")


def note_written(array: NDArray[Any]) -> None:
    """NumPy keeps no record of writes."""


def allocate(shape: Sequence[int], dtype: int) -> tuple[NDArray[Any], View]:
    array = np.empty(shape, dtype_of(dtype))
    return array, view(array)


def adopt(memory: NDArray[Any]) -> NDArray[Any]:
    return memory


def alias(array: NDArray[Any]) -> NDArray[Any]:
    return array.view()


def reinterpret(array: NDArray[Any], dtype: str) -> NDArray[Any]:
    return array.view(dtype)
