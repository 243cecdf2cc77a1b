"""Expert weights, plain and packed."""

import copy
import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple, Self, SupportsIndex, TypeAlias

from . import _context, _memory, _native
from ._arrays import Array, carrier, dtype_name, stand_in
from ._arrays._dlpack import adopt, adopting
from ._arrays._libraries import library_of
from ._call import Call, axis

# The dtype and shape of each array of a weight.
Parts: TypeAlias = dict[str, tuple[int, tuple[int, ...]]]

# A length that every format can hold as N and as K.
_PROBE = 1 << 16

# Each array of a weight, and how many axes it has if none is left out.
AXES = {
    "data": 3,
    "local_scale": 3,
    "super_scale": 2,
    "code_scale": 2,
    "code_zp": 2,
    "bias": 2,
    "scales": 3,
    "zeros": 3,
    "input_groups": 2,
    "input_signs": 1,
}
SETTINGS = ("group_inputs", "group_outputs", "rotation")


@dataclasses.dataclass(frozen=True, eq=False)
class Weight:
    """One projection, from K inputs to N outputs, for E experts, described where it lies.

    `format` is "dense", "wint2", "wint2_cutlass", "wint4", a GGUF type such as "q4_k", a
    checkpoint's "fp8", "fp4", "nvfp4_planar", "int4", "int8", "gptq" or "awq", or "packed" for what
    `pack` returns. For a single expert, any array may leave out the leading E axis.

    `group_inputs` and `group_outputs` say how many share one of `scales`. At 0 they come from the
    shapes, if those give a power of two or the whole axis. Scales of dtype uint16 are the bits of
    bfloat16.

    With `input_signs`, int8 [K] of 1 and -1, and `rotation`, a power of two, the inputs are
    multiplied by the signs and then block by block by a Hadamard matrix before they meet `data`.
    """

    format: str
    data: Array
    local_scale: "Array | None" = None
    super_scale: "Array | None" = None
    code_scale: "Array | None" = None
    code_zp: "Array | None" = None
    bias: "Array | None" = None
    scales: "Array | None" = None
    zeros: "Array | None" = None
    input_groups: "Array | None" = None
    group_inputs: int = 0
    group_outputs: int = 0
    input_signs: "Array | None" = None
    rotation: int = 0

    def __post_init__(self) -> None:
        if isinstance(self.format, str):
            object.__setattr__(self, "format", self.format.lower())
        for name, array in self.arrays.items():
            object.__setattr__(self, name, adopt(array))

    @property
    def arrays(self) -> dict[str, Array]:
        """The arrays that are set, by the names of their fields."""
        return {name: part for name in AXES if (part := getattr(self, name)) is not None}

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the dense equivalent: (E, N, K), or (N, K) if it was given no E axis."""
        return dense_shape("Weight", self)

    @property
    def nbytes(self) -> int:
        """The size of all its arrays."""
        return sum(array.nbytes for array in self.arrays.values())

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        twin = copy.copy(self)
        if self.format == "packed":
            vars(twin).update(data=pack(self).data, bias=copy.deepcopy(self.bias, memo))
        else:
            vars(twin).update(copy.deepcopy(vars(self), memo))
        return twin

    def __reduce_ex__(self, protocol: SupportsIndex) -> str | tuple[Any, ...]:
        """Another version of the library would refuse the packed bytes, so they are not stored."""
        if self.format == "packed":
            return pack, (unpack(self),)
        return super().__reduce_ex__(protocol)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class PackedWeight(Weight):
    """What `pack` returns, with what C keeps no record of.

    `unstacked` names the original's arrays that had no E axis, and `stand_ins` has the dtypes of
    those that C takes for others.
    """

    unstacked: frozenset[str] = frozenset()
    stand_ins: dict[str, str] = dataclasses.field(default_factory=dict)


class Layout(NamedTuple):
    """A weight without its memory."""

    format: str
    parts: Parts
    settings: dict[str, int]


def describe_format(op: str, format: str, *sizes: int) -> Parts:
    """The arrays that the format needs for (E, N, K)."""
    return _native.describe_weight(_context.current().handle, op, format, *sizes)


def dense_shape(op: str, weight: Weight) -> tuple[int, ...]:
    """It goes by `data` alone, whereas `check_weight` needs every array, and in memory."""
    if weight.format == "packed":
        sizes = check_weight(Call(op), Weight("packed", weight.data))
        return sizes[1:] if sizes[0] == 1 and "data" in _unstacked(weight) else sizes
    # Asks C how the format folds N and K into the last two axes of `data`, and undoes that.
    _, square = describe_format(op, weight.format, 1, _PROBE, _PROBE)["data"]
    _, tall = describe_format(op, weight.format, 1, 2 * _PROBE, _PROBE)["data"]
    axes = (-2, -1) if tall[-1] == square[-1] else (-1, -2)
    shape = weight.data.shape
    return (*shape[:-2], *(axis(shape, i) * _PROBE // square[i] for i in axes))


def as_weight(call: Call, name: str, value: Any) -> Weight:
    """A bare array stands for a dense weight."""
    if isinstance(value, Weight):
        return value
    if library_of(value) is None:
        raise call.wrong_type(name, value, "a Weight, a NumPy array or a PyTorch tensor")
    return Weight("dense", value)


def settings_of(weight: Weight) -> dict[str, int]:
    """The integers that are set."""
    return {name: value for name in SETTINGS if (value := getattr(weight, name)) != 0}


def weight_fields(call: Call, name: str, weight: Weight) -> dict[str, Any]:
    """A moe_weight."""
    arrays = {"data": weight.data, **weight.arrays}
    views = {part: call.view(f"{name}.{part}", arrays[part], weight=True) for part in arrays}
    return {"format": weight.format, **views, **settings_of(weight)}


def check_weight(call: Call, weight: Weight) -> tuple[int, int, int]:
    """Checks all the arrays, and returns (E, N, K)."""
    return call.ask(_native.weight_shape, weight_fields(call, "weight", weight))


@adopting
def pack(weight: "Weight | Array") -> Weight:
    """Copies a weight into the order that the kernels want. Every op takes the result.

    Its format is "packed", and its `data` is bytes, in the library of the original's. The bias is
    the original's own array. A bare array stands for a dense weight.
    """
    call = Call("moe_pack")
    return pack_together(call, [as_weight(call, "weight", weight)])[0]


def pack_together(call: Call, weights: Sequence[Weight]) -> list[Weight]:
    """Packs the weights into one allocation."""
    sources = [weight_fields(call, "weight", weight) for weight in weights]
    sizes = [call.ask(_native.pack_bytes, source) for source in sources]
    try:
        buffers = _memory.reserve(sizes)
    except (MemoryError, OSError, OverflowError) as failure:
        message = f"cannot allocate {sum(sizes)} bytes for the packed weights"
        raise call.error(message, "MOE_ERR_MEMORY") from failure
    packed: list[Weight] = []
    for weight, source, buffer in zip(weights, sources, buffers, strict=True):
        data = call.library("weight.data", weight.data).adopt(buffer)
        Call("moe_pack").run(weight=source, out=call.view("out", data))
        record: dict[str, Any] = {"unstacked": _unstacked(weight), "stand_ins": _stand_ins(weight)}
        packed.append(PackedWeight("packed", data, bias=weight.bias, **record))
    return packed


def _unstacked(weight: Weight) -> frozenset[str]:
    """The arrays that leave out the E axis, or did before packing."""
    if weight.format == "packed":
        return weight.unstacked if isinstance(weight, PackedWeight) else frozenset()
    return frozenset(part for part, array in weight.arrays.items() if array.ndim < AXES[part])


def _stand_ins(weight: Weight) -> dict[str, str]:
    if isinstance(weight, PackedWeight):
        return weight.stand_ins
    return {part: dtype_name(a) for part, a in weight.arrays.items() if stand_in(part, a)}


def describe_unpacked(call: Call, packed: Weight) -> Layout:
    """What `unpack` gives, less the bias."""
    fields = weight_fields(call, "packed", packed)
    format, parts, settings = call.ask(_native.describe_unpacked, fields)
    for part in _unstacked(packed) & parts.keys():
        dtype, shape = parts[part]
        parts[part] = dtype, shape[1:] if shape[0] == 1 else shape
    return Layout(format.lower(), parts, {name: value for name, value in settings.items() if value})


def unpack(weight: Weight) -> Weight:
    """Undoes `pack`: the original's format and bytes, in new row-major arrays, and its bias."""
    call = Call("moe_unpack")
    weight = as_weight(call, "weight", weight)
    format, parts, settings = describe_unpacked(call, weight)
    call.follow("weight.data", weight.data)
    fields: dict[str, Any] = dict(settings)
    for part, (dtype, shape) in parts.items():
        if name := _stand_ins(weight).get(part):
            bits, _ = call.allocate(part, shape, carrier(dtype))
            fields[part] = call.library(part, bits).reinterpret(bits, name)
        else:
            fields[part], _ = call.allocate(part, shape, dtype)
    plain = Weight(format, **fields, bias=weight.bias)
    call.run(
        packed=weight_fields(call, "packed", weight), weight=weight_fields(call, "weight", plain)
    )
    return plain


def with_own_bias(call: Call, weight: Weight) -> Weight:
    """The weight, with a copy of its bias."""
    if weight.bias is None:
        return weight
    return dataclasses.replace(weight, bias=copy_of(call, "bias", weight.bias))


def copy_of(call: Call, name: str, array: Array) -> Array:
    _, dtype, shape, _, _ = call.view(name, array, weight=True)
    call.follow(name, array)
    result: Array = call.allocate(name, shape, dtype)[0]
    result[...] = call.library(name, array).alias(array)
    return result
