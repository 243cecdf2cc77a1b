"""moe_project in the place of F.linear."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from moeops import Weight, _context, _native, dequantize
from moeops._arrays import _torch
from moeops._call import Call
from moeops._handles import owner_of
from moeops._weights import weight_fields

from .._mapped import Stamp

FLOATS = (torch.float32, torch.bfloat16, torch.float16)
# For more rows than this, PyTorch has the faster kernels for f32, and with AMX for bf16.
_FEW_ROWS = 32
_HAS_AMX = getattr(torch.cpu, "_is_amx_tile_supported", bool)()
_THEIRS = (torch.float32, torch.bfloat16) if _HAS_AMX else (torch.float32,)


def decoded(weight: Weight, dtype: torch.dtype) -> torch.Tensor:
    values: torch.Tensor = dequantize(weight, dtype=dtype if dtype in FLOATS else torch.float32)
    return values.to(dtype)


def is_traced() -> bool:
    return torch.compiler.is_compiling() or _torch.is_recording()


def is_followed(*tensors: torch.Tensor | None) -> bool:
    """By autograd, in either mode."""
    backward = torch.is_grad_enabled()
    for t in tensors:
        if t is not None and ((backward and t.requires_grad) or _torch.has_tangent(t)):
            return True
    return False


def _project(fields: dict[str, Any], outputs: int, x: torch.Tensor, precision: str) -> torch.Tensor:
    """A token takes a hundred of these, so it does without `moeops.project` and its checks."""
    if x.dtype == torch.float64:
        return _project(fields, outputs, x.float(), precision).double()
    address, dtype, (*lead, inputs), _, memory = _torch.view(x.contiguous())
    out, count = x.new_empty(*lead, outputs), math.prod(lead)
    rows = address, dtype, (count, inputs), (inputs, 1), memory
    place = out.data_ptr(), dtype, (count, outputs), (outputs, 1), out
    arguments = {"weight": fields, "x": rows, "out": place, "precision": precision}
    _native.run(_context.current().handle, "moe_project", arguments)
    return out


class Projector:
    """A weight, described once."""

    def __init__(self, weight: Weight, stamps: Sequence[Stamp] = ()) -> None:
        self.weight, self.shape, self._stamps = weight, weight.shape, stamps
        self._fields = weight_fields(Call("moe_project"), "weight", weight)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy has its own bytes."""
        self.check_files()
        return Projector, (self.weight,)

    def check_files(self) -> None:
        for stamp in self._stamps:
            stamp.check()

    def decode(self, dtype: torch.dtype) -> torch.Tensor:
        self.check_files()
        return decoded(self.weight, dtype)

    def run(self, x: torch.Tensor, precision: str) -> torch.Tensor:
        self.check_files()
        return _project(self._fields, self.shape[0], x, precision)


def stored_linear(x: torch.Tensor, matrix: Any, outputs: int, precision: str) -> torch.Tensor:
    """`matrix` has a `projector`, and a `handle` on itself."""
    if is_traced() or is_followed(x):
        return _stored(x, matrix.handle.number, outputs, precision)  # type: ignore[no-any-return]
    return matrix.projector.run(x, precision)  # type: ignore[no-any-return]


def float_linear(
    x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None, precision: str
) -> torch.Tensor:
    """PyTorch keeps whatever needs more than a product."""
    if (
        is_traced()
        or type(weight) not in (torch.nn.Parameter, torch.Tensor)
        or is_followed(x, weight)
        or not (x.is_cpu and weight.is_cpu and x.dtype == weight.dtype and x.dtype in FLOATS)
        or (x.dtype in _THEIRS and x.numel() > _FEW_ROWS * x.shape[-1])
        or torch.is_autocast_enabled("cpu")
        or 0 in (*x.shape, *weight.shape)
    ):
        return torch.nn.functional.linear(x, weight, bias)
    fields = {"format": "dense", "data": _torch.view(weight)}
    out = _project(fields, weight.shape[0], x, precision)
    return out if bias is None else out + bias


@torch.library.custom_op("moeops::linear", mutates_args=())
def _stored(x: torch.Tensor, handle: torch.Tensor, outputs: int, precision: str) -> torch.Tensor:
    return owner_of(handle).projector.run(x.detach(), precision)  # type: ignore[no-any-return]


@torch.library.custom_op("moeops::linear_backward", mutates_args=())
def _to_input(gradient: torch.Tensor, handle: torch.Tensor, inputs: int) -> torch.Tensor:
    return gradient @ owner_of(handle).projector.decode(gradient.dtype)  # type: ignore[no-any-return]


def _note_input(ctx: Any, inputs: tuple[Any, ...], output: torch.Tensor) -> None:
    ctx.save_for_backward(inputs[1])
    ctx.inputs = inputs[0].shape[-1]


def _backward(ctx: Any, gradient: torch.Tensor) -> tuple[Any, ...]:
    return _to_input(gradient, *ctx.saved_tensors, ctx.inputs), None, None, None


_stored.register_fake(lambda x, _, outputs, __: x.new_empty((*x.shape[:-1], outputs)))
_to_input.register_fake(lambda x, _, inputs: x.new_empty((*x.shape[:-1], inputs)))
_stored.register_autograd(_backward, setup_context=_note_input)
