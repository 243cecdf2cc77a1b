"""Views the arrays of other libraries, such as JAX and Paddle, as NumPy arrays."""

import ctypes
import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import numpy as np

from .. import _native
from .._errors import MoeError
from . import _numpy
from ._libraries import library_of

P = ParamSpec("P")
T = TypeVar("T")

# DLPack's code and bits for each dtype that NumPy would refuse to import.
_NOT_NUMPYS = {(4, 16): _native.BF16, (10, 8): _native.F8_E4M3, (12, 8): _native.F8_E5M2}
_UNSIGNED = 1
# Where the code is in what each kind of capsule points to. The bits follow it.
_CODE_AT = {b"dltensor": 20, b"dltensor_versioned": 52}

_plain: set[type] = set()  # the types that have been seen to need no adopting

_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_address_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _AsIntegers:
    """Exports an array, but calls such a dtype unsigned, and notes it in `dtype`."""

    def __init__(self, array: Any) -> None:
        self.array = array
        self.dtype: int | None = None

    def __dlpack_device__(self) -> Any:
        return self.array.__dlpack_device__()

    def __dlpack__(self, **options: Any) -> Any:
        capsule = self.array.__dlpack__(**options)
        if (name := _name_of(capsule)) in _CODE_AT:
            kind = (ctypes.c_uint8 * 2).from_address(_address_of(capsule, name) + _CODE_AT[name])
            self.dtype = _NOT_NUMPYS.get((kind[0], kind[1]))
            if self.dtype is not None:
                kind[0] = _UNSIGNED
        return capsule


def adopt(value: Any) -> Any:
    """Anything but such an array comes back as it is."""
    if not hasattr(type(value), "__dlpack__") or library_of(value) is not None:
        _plain.add(type(value))
        return value
    source = _AsIntegers(value)
    try:
        array = np.from_dlpack(source)
    except (BufferError, RuntimeError) as error:
        message = f"cannot read an array of type {type(value).__name__} through DLPack: {error}"
        raise MoeError(message, "MOE_ERR_UNSUPPORTED") from error
    return array if source.dtype is None else array.view(_numpy.dtype_of(source.dtype))


def adopting(op: Callable[P, T]) -> Callable[P, T]:
    """Passes every argument through `adopt`."""

    @functools.wraps(op)
    def adopted(*args: P.args, **kwargs: P.kwargs) -> T:
        if _plain.issuperset(map(type, (*args, *kwargs.values()))):
            return op(*args, **kwargs)
        call: Callable[..., T] = op
        return call(*map(adopt, args), **{name: adopt(value) for name, value in kwargs.items()})

    return adopted
