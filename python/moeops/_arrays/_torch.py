"""`_arrays.Library` for PyTorch. It is imported only once a caller has passed a tensor."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.autograd import forward_ad
from torch.utils._python_dispatch import is_in_torch_dispatch_mode

from .._handles import wrap_numbers
from . import DTYPES, UnfitError, View, unknown_dtype

_DTYPES = {code: getattr(torch, name) for name, code in DTYPES.items()}
_CODES = {dtype: code for code, dtype in _DTYPES.items()}
_CPU = torch.device("cpu")
_PLAIN_DISPATCH = torch.Tensor.__torch_dispatch__
_in_jit_trace = getattr(torch._C, "_is_tracing", bool)  # TorchScript is being removed.
_NO_MEMORY = "has no memory of its own, as happens under torch.func's transforms"
NEEDS_GRADIENT = (
    "requires grad, but there is no backward pass; call under torch.no_grad() or "
    "torch.inference_mode()"
)


def _storage(tensor: torch.Tensor) -> torch.UntypedStorage:
    """The memory of a tensor whose values are plainly what that memory holds."""
    if not tensor.is_cpu:
        problem = f"is on the device {tensor.device}, but must be on the CPU"
    elif tensor.layout is not torch.strided or tensor.is_nested:
        layout = "nested" if tensor.is_nested else tensor.layout
        problem = f"is {layout}, but must be an ordinary strided tensor"
    elif tensor.is_neg():
        problem = "is a lazily negated view; resolve_neg() makes a copy that fits"
    elif type(tensor).__torch_dispatch__ is not _PLAIN_DISPATCH:
        problem = f"is a {type(tensor).__name__}, which does not keep its values in plain memory"
    else:
        try:
            return tensor.untyped_storage()
        except RuntimeError:
            problem = _NO_MEMORY
    raise UnfitError(problem, "MOE_ERR_UNSUPPORTED")


def _extent(tensor: torch.Tensor) -> int:
    """The bytes from the first element to the end of the last, for a tensor that has some."""
    if tensor.is_contiguous():
        return tensor.numel() * tensor.itemsize
    axes = zip(tensor.shape, tensor.stride(), strict=True)
    return (1 + sum((length - 1) * stride for length, stride in axes)) * tensor.itemsize


def has_tangent(tensor: torch.Tensor) -> bool:
    return forward_ad._current_level >= 0 and forward_ad.unpack_dual(tensor).tangent is not None


def is_recording() -> bool:
    """Whether a tracer is at work, which sees only PyTorch's operators."""
    if is_in_torch_dispatch_mode():
        from torch.fx.experimental.proxy_tensor import get_proxy_mode

        if get_proxy_mode() is not None:
            return True
    return _in_jit_trace()


def view(array: torch.Tensor) -> View:
    if is_recording():
        raise UnfitError(
            "is being traced, but of all the ops a graph can record only layer",
            "MOE_ERR_UNSUPPORTED",
        )
    storage = _storage(array)
    if has_tangent(array):
        raise UnfitError(
            "has a forward-mode tangent, but there are no derivatives; detach() drops it",
            "MOE_ERR_UNSUPPORTED",
        )
    code = _CODES.get(array.dtype)
    if code is None:
        raise unknown_dtype(array.dtype)
    address = array.data_ptr()
    if array.numel():
        offset = int(array.storage_offset()) * array.itemsize
        # Offloading and sharding free a tensor's storage, and leave its shape as it was.
        if storage.nbytes() < (needed := offset + _extent(array)):
            raise UnfitError(f"needs {needed} bytes, but its storage holds {storage.nbytes()}")
        if address <= offset:  # The storage is at NULL.
            raise UnfitError(_NO_MEMORY, "MOE_ERR_UNSUPPORTED")
    return address, code, array.shape, array.stride(), storage


def check_gradient(array: torch.Tensor) -> None:
    if array.requires_grad and torch.is_grad_enabled():
        raise UnfitError(NEEDS_GRADIENT, "MOE_ERR_UNSUPPORTED")


def check_writable(array: torch.Tensor) -> None:
    """PyTorch has no read-only tensors."""


def note_written(array: torch.Tensor) -> None:
    torch.autograd.graph.increment_version(array)


def allocate(shape: Sequence[int], dtype: int) -> tuple[torch.Tensor, View]:
    tensor = torch.empty(size=shape, dtype=_DTYPES[dtype], device=_CPU)
    if type(tensor) is not torch.Tensor:  # A mode such as FakeTensorMode has made it.
        return tensor, view(tensor)
    return tensor, (tensor.data_ptr(), dtype, tensor.shape, tensor.stride(), tensor)


def adopt(memory: NDArray[Any]) -> torch.Tensor:
    return torch.from_numpy(memory)


def alias(array: torch.Tensor) -> torch.Tensor:
    return array.detach()


@torch.inference_mode(False)  # The compiler would tell the two kinds of tensor apart.
def _number(value: int) -> torch.Tensor:
    return torch.from_numpy(np.array(value, np.int64))


wrap_numbers(_number)


def reinterpret(array: torch.Tensor, dtype: str) -> torch.Tensor:
    return array.view(getattr(torch, dtype))
