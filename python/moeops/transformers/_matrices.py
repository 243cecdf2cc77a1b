"""Linear layers and embeddings whose weights run on moeops, or stay as they were stored."""

import copy
import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from moeops import Weight
from moeops._handles import Handle, owner_of

from ._mapped import Stamp
from .run.linear import Projector, decoded, float_linear, stored_linear


class Matrix:
    """A weight [N, K] in its stored format. Tied modules share one."""

    def __init__(self, weight: Weight, rows: Weight | None, stamps: Sequence[Stamp]) -> None:
        """`rows` is the same unpacked, if an embedding reads it."""
        self.projector = Projector(weight, stamps)
        self.rows = rows
        self.users: list[_Stored] = []
        self.handle = Handle(self)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"handle": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, handle=Handle(self))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.projector.shape

    @property
    def nbytes(self) -> int:
        weights = {id(w): w for w in (self.projector.weight, self.rows) if w is not None}
        return sum(weight.nbytes for weight in weights.values())

    def attach(self, module: Any, dtype: torch.dtype) -> None:
        del module._parameters["weight"]
        module.__class__ = Linear if type(module) is torch.nn.Linear else Embedding
        module.moeops_matrix = self
        # It holds nothing, and follows the model's casts.
        module.register_buffer("moeops_like", torch.empty(0, dtype=dtype, device="cpu"), False)
        self.users.append(module)

    @torch.inference_mode(False)
    def widen(self) -> torch.nn.Parameter:
        """Gives its modules an ordinary parameter, for good."""
        like = self.users[0].moeops_like
        values = self.projector.decode(like.dtype).to(like.device)
        parameter = torch.nn.Parameter(values, requires_grad=False)
        for module in self.users:
            del module.moeops_matrix, module.moeops_like
            module.register_parameter("weight", parameter)
        self.users = []
        return parameter


class _Standby(torch.Tensor):
    """What `weight` gives. It tells its shape and dtype, and for anything else becomes real."""

    _is_param = True
    module: Any
    _FACTS = frozenset({"dtype", "device", "shape", "ndim", "requires_grad", "is_meta", "is_cpu"})
    _FACTS |= {"is_cuda", "layout", "size", "dim", "numel", "element_size", "is_floating_point"}

    @classmethod
    def __torch_function__(
        cls, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        name = func.__self__.__name__ if func.__name__ == "__get__" else func.__name__
        if name in cls._FACTS:
            with torch._C.DisableTorchFunctionSubclass():
                return func(*args, **kwargs or {})
        return cls.__torch_dispatch__(func, types, args, kwargs)

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        args, kwargs = tree_map_only(cls, _real, (args, kwargs or {}))
        return func(*args, **kwargs)

    def __deepcopy__(self, memo: Any) -> Any:
        return copy.deepcopy(_real(self), memo)


def _real(weight: _Standby) -> torch.Tensor:
    return weight.module.widened()  # type: ignore[no-any-return]


class _Stored(torch.nn.Module):
    moeops_matrix: Matrix
    moeops_like: torch.Tensor

    def matrix(self) -> Matrix | None:
        return vars(self).get("moeops_matrix")

    def widened(self) -> torch.Tensor:
        matrix = self.matrix()
        return self._parameters["weight"] if matrix is None else matrix.widen()  # type: ignore[return-value]

    def __getattr__(self, name: str) -> Any:
        if name != "weight" or (matrix := self.matrix()) is None:
            return super().__getattr__(name)
        like = self.moeops_like
        weight = _Standby._make_wrapper_subclass(
            _Standby, matrix.shape, dtype=like.dtype, device=like.device
        )
        weight.module = self
        return weight

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "weight":
            self.widened()
            value = _real(value) if isinstance(value, _Standby) else value
        super().__setattr__(name, value)

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        if self.matrix() is not None:
            destination[f"{prefix}weight"] = self.weight
        super()._save_to_state_dict(destination, prefix, keep_vars)

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *more: Any) -> None:
        if f"{prefix}weight" in state_dict:
            self.widened()
        super()._load_from_state_dict(state_dict, prefix, *more)


class Linear(_Stored, torch.nn.Linear):
    moeops_precision = "fast"

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        if (matrix := self.matrix()) is None:
            return float_linear(input, self.weight, self.bias, self.moeops_precision)
        out = stored_linear(input, matrix, self.out_features, self.moeops_precision)
        return out if (bias := self.bias) is None else out + bias


class Embedding(_Stored, torch.nn.Embedding):
    def forward(self, input: torch.Tensor) -> torch.Tensor:
        if (matrix := self.matrix()) is None:
            return super().forward(input)
        size, dtype = self.embedding_dim, self.moeops_like.dtype
        out: torch.Tensor = _embed(input, matrix.handle.number, size, dtype)
        return out


@torch.library.custom_op("moeops::embed", mutates_args=())
def _embed(ids: torch.Tensor, handle: torch.Tensor, size: int, dtype: torch.dtype) -> torch.Tensor:
    matrix = owner_of(handle)
    matrix.projector.check_files()
    rows = dataclasses.replace(matrix.rows, data=matrix.rows.data.index_select(0, ids.flatten()))
    return decoded(rows, dtype).view(*ids.shape, size)


_embed.register_fake(lambda ids, _, size, dtype: ids.new_empty((*ids.shape, size), dtype=dtype))


def matrices_of(model: torch.nn.Module) -> Iterator[Matrix]:
    found = (module.matrix() for module in model.modules() if isinstance(module, _Stored))
    return iter({id(matrix): matrix for matrix in found if matrix is not None}.values())


def take_floats(model: torch.nn.Module) -> None:
    """Their weights stay parameters."""
    for module in model.modules():
        if type(module) is torch.nn.Linear:
            module.__class__ = Linear


def restore(model: torch.nn.Module) -> None:
    """Gives PyTorch its modules back."""
    for matrix in matrices_of(model):
        matrix.widen().requires_grad_()
    for module in model.modules():
        if isinstance(module, _Stored):
            module.__class__ = type(module).__bases__[1]
