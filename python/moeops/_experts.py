"""The description of a layer's experts, which borrows their weights or packs them."""

import copy
import dataclasses
import functools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from . import _context, _native
from ._arrays import A, Array
from ._arrays._dlpack import adopt
from ._arrays._watch import Watch
from ._call import Call
from ._errors import MoeError
from ._handles import Handle
from ._weights import (
    Weight,
    as_weight,
    copy_of,
    pack_together,
    unpack,
    weight_fields,
    with_own_bias,
)

_OP = "moe_experts_create"
_PROJECTIONS = ("gate_up", "gate", "up", "down")
_SCALES = ("gate_scale", "up_scale", "down_scale")


@dataclasses.dataclass(frozen=True, eq=False)
class Bank:
    """Experts of one width. Set `down`, and `gate_up`, or `gate` and `up`, or `up` alone.

    `gate_up` is [E, 2I, H] with the gate half first, `gate` and `up` are [E, I, H], and `down` is
    [E, H, I]. A bare array stands for a dense weight. Each scale is [E], and multiplies an expert's
    product before its bias.
    """

    gate_up: "Weight | Array | None" = None
    gate: "Weight | Array | None" = None
    up: "Weight | Array | None" = None
    down: "Weight | Array | None" = None
    gate_scale: "Array | None" = None
    up_scale: "Array | None" = None
    down_scale: "Array | None" = None

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            object.__setattr__(self, name, adopt(value))


class _Parts(NamedTuple):
    """The fields of a Bank that are set."""

    weights: dict[str, Weight]
    scales: dict[str, Array]

    def bank(self, change: Callable[[Weight], Weight] = lambda weight: weight) -> Bank:
        fields: dict[str, Any] = {name: change(weight) for name, weight in self.weights.items()}
        return Bank(**fields, **self.scales)


def _own(call: Call, name: str, bank: Bank) -> _Parts:
    """The bank, through arrays that are ours: the caller may rebind `param.data`."""
    if not isinstance(bank, Bank):
        raise call.wrong_type(name, bank, "a Bank")

    def alias(path: str, array: Array) -> Array:
        call.view(path, array, weight=True)  # An alias would hide a tangent from the checks.
        result: Array = call.library(path, array).alias(array)
        return result

    parts = _Parts({}, {})
    for field in _PROJECTIONS:
        if (value := getattr(bank, field)) is not None:
            path = f"{name}.{field}"
            weight = as_weight(call, path, value)
            arrays = {"data": weight.data, **weight.arrays}
            aliases: dict[str, Any] = {p: alias(f"{path}.{p}", a) for p, a in arrays.items()}
            parts.weights[field] = dataclasses.replace(weight, **aliases)
    for field in _SCALES:
        if (value := getattr(bank, field)) is not None:
            parts.scales[field] = alias(f"{name}.{field}", value)
    return parts


def _pack(call: Call, banks: Sequence[_Parts]) -> list[_Parts]:
    """Copies that refer to nothing of the originals.

    C's own `pack` would hide them, but `Experts.banks` has to show them.
    """
    packed = iter(pack_together(call, [w for bank in banks for w in bank.weights.values()]))
    return [
        _Parts(
            {name: with_own_bias(call, next(packed)) for name in bank.weights},
            {name: copy_of(call, name, scale) for name, scale in bank.scales.items()},
        )
        for bank in banks
    ]


class Description:
    """A moe_experts, and the memory that it points into."""

    def __init__(self, banks: Sequence[_Parts], settings: dict[str, Any]) -> None:
        call = Call(_OP)
        self._banks: list[dict[str, Any]] = []
        views = []
        for b, bank in enumerate(banks):
            weights = {
                n: weight_fields(call, f"banks[{b}].{n}", w) for n, w in bank.weights.items()
            }
            scales = {
                n: call.view(f"banks[{b}].{n}", s, weight=True) for n, s in bank.scales.items()
            }
            self._banks.append({**weights, **scales})
            fields = [scales, *weights.values()]
            views.append([v for field in fields for v in field.values() if isinstance(v, tuple)])
        self.handle = _native.create_experts(
            _context.current().handle, self._banks, {"bank_count": len(banks), **settings}
        )
        sizes = (call.ask(_native.weight_shape, bank["down"])[0] for bank in self._banks)
        self.watch = Watch(views, sizes)


class Experts:
    """A layer's experts, validated once. They are numbered through the banks in order.

    The weights are read where they lie, and are kept alive. Writing to them changes later results;
    rebinding a parameter's `data` does not. With `pack`, it holds packed copies instead, which are
    faster, and the originals may be freed or overwritten.

    With `g = min(gate, limit)` and `u = clamp(up, -limit, limit) + up_offset`, where a limit of 0
    is none, `activation` is one of:

    - "swiglu": `g * sigmoid(alpha * g) * u`
    - "geglu": `gelu_tanh(g) * u`
    - "reglu": `max(g, 0) * u`
    - "relu2": `max(up, 0) ** 2`, for banks with `up` alone

    With `limit_after`, `limit` caps the gate after its activation, and not before.
    """

    def __init__(
        self,
        banks: Bank | Iterable[Bank],
        *,
        activation: str = "swiglu",
        alpha: float = 1,
        limit: float = 0,
        up_offset: float = 0,
        pack: bool = False,
        limit_after: bool = False,
    ) -> None:
        call = Call(_OP)
        banks = [banks] if isinstance(banks, Bank) else banks
        if not isinstance(banks, Iterable):
            raise call.wrong_type("banks", banks, "a Bank or a sequence of them")
        if not isinstance(pack, int | np.bool_):
            raise call.wrong_type("pack", pack, "a bool")
        self._banks = [_own(call, f"banks[{b}]", bank) for b, bank in enumerate(banks)]
        self._settings: dict[str, Any] = {
            "activation": activation,
            "alpha": alpha,
            "limit": limit,
            "up_offset": up_offset,
            "limit_after": limit_after,
        }
        self._description = Description(self._banks, self._settings)
        self._handle = Handle(self)
        self._packs = bool(pack)
        if pack:  # only now that the originals have passed every check
            self._banks = _pack(call, self._banks)
            self._description = Description(self._banks, self._settings)

    @property
    def banks(self) -> tuple[Bank, ...]:
        """The banks, with a Weight in place of every bare array. With `pack`, the packed copies."""
        return tuple(bank.bank() for bank in self._banks)

    @property
    def num_experts(self) -> int:
        return sum(math.prod(bank.weights["down"].shape[:-2]) for bank in self._banks)

    @property
    def hidden_size(self) -> int:
        return self._banks[0].weights["down"].shape[-2]

    def __repr__(self) -> str:
        return f"<moeops.Experts: {self.num_experts} of hidden size {self.hidden_size}>"

    def _remake(self, banks: Iterable[Bank]) -> tuple[Callable[..., Self], tuple[object, ...]]:
        settings = {**self._settings, "pack": True} if self._packs else self._settings
        return functools.partial(type(self), **settings), (tuple(banks),)

    def __reduce__(self) -> tuple[Callable[..., Self], tuple[object, ...]]:
        if not self._packs:
            return self._remake(self.banks)
        return self._remake(bank.bank(unpack) for bank in self._banks)

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), _handle=Handle(twin))
        return twin

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        make, banks = self._remake(self.banks if self._packs else copy.deepcopy(self.banks, memo))
        return make(*banks)


def description_of(call: Call, experts: Experts) -> Description:
    if not isinstance(experts, Experts):
        raise call.wrong_type("experts", experts, "an Experts")
    return experts._description


def run_on(call: Call, experts: Experts) -> None:
    """Runs a call that has all its other fields."""
    description = description_of(call, experts)  # held for as long as C uses its handle
    if description.watch.unmoved(call.fields):
        try:
            return call.run(experts=description.handle)
        except MoeError as error:
            # The output may lie where a bank used to be, if this call had no need to ask about it.
            if error.status != "MOE_ERR_ALIAS" or description.watch.all_unmoved():
                raise
    description = experts._description = Description(experts._banks, experts._settings)
    return call.run(experts=description.handle)


def run_layer(
    experts: Experts,
    x: A,
    expert_ids: Array,
    weights: "Array | None",
    expert_map: "Array | None",
    accumulate: bool,
    precision: str,
    out: A | None,
    weigh_inputs: bool,
) -> A:
    call = Call("moe_layer")
    dtype = call.main("x", x)
    call.read("expert_ids", expert_ids)
    call.optional(weights=weights, expert_map=expert_map)
    if accumulate and out is None:
        raise call.error("accumulate is set, but there is no out to add to")
    result: A = call.output("out", x.shape, dtype, out)
    call.fields.update(accumulate=accumulate, precision=precision, weigh_inputs=weigh_inputs)
    run_on(call, experts)
    return result
