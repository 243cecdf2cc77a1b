"""What the package needs from an array library."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias, TypeVar

from numpy.typing import DTypeLike, NDArray

from .. import _native
from .._errors import MoeError

if TYPE_CHECKING:
    import torch

Array: TypeAlias = "NDArray[Any] | torch.Tensor"
DType: TypeAlias = "DTypeLike | torch.dtype"

# The main input of an op, whose library its outputs belong to.
A = TypeVar("A", NDArray[Any], "torch.Tensor")

# A moe_tensor: address, dtype, shape and strides in elements; then whatever owns the memory.
View: TypeAlias = tuple[int, int, tuple[int, ...], tuple[int, ...], Any]

# NumPy, ml_dtypes and PyTorch agree on these names.
DTYPES = {
    "float32": _native.F32,
    "float16": _native.F16,
    "bfloat16": _native.BF16,
    "float64": _native.F64,
    "float8_e4m3fn": _native.F8_E4M3,
    "float8_e5m2": _native.F8_E5M2,
    "int8": _native.I8,
    "uint8": _native.U8,
    "int16": _native.I16,
    "int32": _native.I32,
    "int64": _native.I64,
    "bool": _native.BOOL,
}
DTYPE_NAMES = {code: name for name, code in DTYPES.items()}

# The dtypes that a field of a weight may have in a checkpoint, and what their bits are to C.
_STAND_INS = {
    ("super_scale", "uint16"): _native.BF16,
    ("scales", "uint16"): _native.BF16,
    ("scales", "float8_e8m0fnu"): _native.U8,
    ("data", "float4_e2m1fn_x2"): _native.U8,
}


def dtype_name(array: Any) -> str:
    return str(array.dtype).removeprefix("torch.")


def stand_in(field: str, array: Any) -> int | None:
    """The C dtype that the array stands for in that field of a weight, if it is not its own."""
    return _STAND_INS.get((field, dtype_name(array)))


def carrier(dtype: int) -> int:
    """A dtype of the same size that every library has without help."""
    return _native.I16 if dtype == _native.BF16 else dtype


class UnfitError(MoeError):
    """An array cannot be handed to C. The message goes on from the argument's name."""


def unknown_dtype(dtype: object) -> UnfitError:
    return UnfitError(f"is {dtype}, but must be one of: {', '.join(DTYPES)}", "MOE_ERR_DTYPE")


class Library(Protocol):
    """The modules `_numpy` and `_torch`."""

    def view(self, array: Any) -> View:
        """Describes the array where it lies, or raises UnfitError."""

    def check_gradient(self, array: Any) -> None:
        """Raises UnfitError if the caller expects a gradient to flow through the array."""

    def check_writable(self, array: Any) -> None:
        """Raises UnfitError if the array must not be written."""

    def note_written(self, array: Any) -> None:
        """Tells the library that the array has been written behind its back."""

    def allocate(self, shape: Sequence[int], dtype: int) -> tuple[Any, View]:
        """A new row-major array, and its view."""

    def adopt(self, memory: NDArray[Any]) -> Any:
        """An array of this library over the same memory, which it keeps alive."""

    def alias(self, array: Any) -> Any:
        """A new array over the same memory, which rebinding or reshaping this one leaves alone."""

    def reinterpret(self, array: Any, dtype: str) -> Any:
        """The same bits as another dtype of the same size."""
