"""The child module that stands in for an experts module's parameters once they are quantized."""

import copy
import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from transformers import PreTrainedModel

from moeops import Bank, Weight, dequantize, unpack
from moeops._call import Call
from moeops._handles import Handle
from moeops._weights import describe_unpacked

from ._mapped import Stamp
from ._modules import (
    IMPLEMENTATION,
    Dense,
    ExpertsModule,
    dense_weights,
    parameter_names,
    parameters,
)
from ._views import some_experts

_CHILD = "moeops_weights"
_UNSAVABLE = (
    "A state dict cannot hold experts that moeops has quantized, and from_pretrained would fill "
    "the gap with random ones. Save them with moeops.transformers.save_experts, or call "
    "dequantize_experts first."
)


class QuantizedWeights(torch.nn.Module):
    """Its tensors are neither parameters nor buffers, so that a cast cannot round their scales.

    `weights` goes by the fields of a Bank: "down" for one stacked bank, or "0.down", "1.down" and
    so on for several.
    """

    stamps: Sequence[Stamp] = ()  # of the files that the weights are mapped from

    def __init__(
        self, module: ExpertsModule, weights: dict[str, Weight], origin: Mapping[str, str]
    ) -> None:
        super().__init__()
        self.weights = weights
        self.origin = origin
        self.shapes = shapes_of(module)

    def check_files(self) -> None:
        for stamp in self.stamps:
            stamp.check()

    def __getstate__(self) -> dict[str, Any]:
        """A copy has its own bytes."""
        self.check_files()
        return {**vars(self), "stamps": []}

    def banks(self) -> list[Bank]:
        """In the order of their experts."""
        return [Bank(**fields) for fields in by_bank(self.weights)]

    def formats(self) -> set[str]:
        """Those of the weights before packing."""
        return set(map(_plain_format, self.weights.values()))

    def decode(self, projection: str, dtype: torch.dtype) -> Dense:
        """One projection of all the experts, with the gate half first."""
        self.check_files()
        data: Any = None
        bias, first = None, 0
        for bank in by_bank(self.weights):
            row = 0
            for field in (projection,) if projection in bank else ("gate", "up"):
                weight = bank[field]
                count, rows, _ = (1, *weight.shape)[-3:]
                part = slice(first, first + count), slice(row, row + rows)
                values = dequantize(weight, dtype=dtype)
                data = values.new_empty(self.shapes[projection]) if data is None else data
                data[part] = values
                if weight.bias is not None:
                    bias = data.new_empty(data.shape[:2]) if bias is None else bias
                    bias[part] = weight.bias
                row += rows
            first += count
        return Dense(data, bias)

    def each_expert(self) -> Iterator[dict[str, Dense]]:
        """Its projections [N, K] in f32, with the gate half first."""
        self.check_files()
        for bank in by_bank(self.weights):
            plain = {field: unpack(w) if w.format == "packed" else w for field, w in bank.items()}
            for expert in range((1, *plain["down"].shape)[-3]):
                parts = {field: _one_expert(weight, expert) for field, weight in plain.items()}
                if "gate" in parts:
                    (gate, gate_bias), (up, up_bias) = parts.pop("gate"), parts.pop("up")
                    bias = None if gate_bias is None else torch.cat([gate_bias, up_bias])
                    parts["gate_up"] = Dense(torch.cat([gate, up]), bias)
                yield parts

    def extra_repr(self) -> str:
        first = by_bank(self.weights)[0]
        return ", ".join(f"{name}={_plain_format(weight)}" for name, weight in first.items())

    def attach(self, module: ExpertsModule) -> None:
        """Takes the place of the module's weights, whether dense or quantized."""
        if previous := quantized_weights(module):
            previous.detach(module)
        else:
            for name in parameter_names(module):
                delattr(module, name)
        # No other implementation can read these weights, so the module stops following the model's.
        self.model_config = module.config
        module.config = copy.copy(module.config)
        module.config._experts_implementation_internal = IMPLEMENTATION
        self.load_hook = module.register_load_state_dict_pre_hook(_refuse_dense)
        module.add_module(_CHILD, self)
        module.moeops_handle = Handle(module)

    def detach(self, module: ExpertsModule) -> None:
        """Leaves the module without weights."""
        delattr(module, _CHILD)
        self.load_hook.remove()
        module.config = self.model_config

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        """PEFT asks for the whole state dict, only to pick its adapter from it."""
        if not prefix.startswith("base_model."):
            raise RuntimeError(_UNSAVABLE)
        destination[f"{prefix}weights"] = _Unsavable()


class _Unsavable:
    def __reduce__(self) -> Any:
        raise RuntimeError(_UNSAVABLE)


def guard_saving() -> None:
    """save_pretrained rewrites config.json before it asks for the state dict."""
    save = PreTrainedModel.save_pretrained

    @functools.wraps(save)
    def save_pretrained(model: torch.nn.Module, *args: Any, **kwargs: Any) -> Any:
        if any(isinstance(module, QuantizedWeights) for module in model.modules()):
            raise RuntimeError(_UNSAVABLE)
        return save(model, *args, **kwargs)  # type: ignore[arg-type]

    PreTrainedModel.save_pretrained = save_pretrained  # type: ignore[method-assign, assignment]


def _one_expert(weight: Weight, expert: int) -> Any:
    if weight.data.ndim == 3:
        weight = some_experts(weight, expert, expert + 1)
    data = dequantize(weight, dtype=torch.float32).flatten(0, -2)
    return Dense(data, None if weight.bias is None else torch.as_tensor(weight.bias).flatten())


def by_bank(weights: Mapping[str, Weight]) -> list[dict[str, Any]]:
    """Each bank's weights, by the names of its fields."""
    banks: dict[int, dict[str, Weight]] = {}
    for name, weight in weights.items():
        number, _, field = name.rpartition(".")
        banks.setdefault(int(number or 0), {})[field] = weight
    return [banks[number] for number in sorted(banks)]


def by_name(banks: Sequence[Mapping[str, Weight]]) -> dict[str, Weight]:
    """Undoes `by_bank`."""
    if len(banks) == 1:
        return dict(banks[0])
    return {
        f"{number}.{field}": w for number, bank in enumerate(banks) for field, w in bank.items()
    }


def _plain_format(weight: Weight) -> str:
    if weight.format != "packed":
        return weight.format
    return describe_unpacked(Call("moe_unpack"), weight)[0]


def quantized_weights(module: ExpertsModule) -> QuantizedWeights | None:
    child: QuantizedWeights | None = module._modules.get(_CHILD)
    return child


def shapes_of(module: ExpertsModule) -> dict[str, tuple[int, ...]]:
    """Each projection's (E, N, K)."""
    if quantized := quantized_weights(module):
        return quantized.shapes
    weights = dense_weights(module, parameters(module))
    return {name: tuple(weight.data.shape) for name, weight in weights.items()}


def misfit(name: str, module: ExpertsModule, weights: Mapping[str, Weight]) -> str | None:
    """Why the weights cannot be those of the module, which is called `name`."""
    shapes, banks = shapes_of(module), by_bank(weights)
    total = 0
    for number, bank in enumerate(banks):
        prefix = f"{name}.{number}" if len(banks) > 1 else name
        wanted = dict(shapes)
        if "gate_up" in shapes and "gate_up" not in bank and bank.keys() & {"gate", "up"}:
            count, rows, inputs = wanted.pop("gate_up")
            wanted |= dict.fromkeys(("gate", "up"), (count, rows // 2, inputs))
        if missing := wanted.keys() - bank.keys():
            return f"it lacks {prefix}.{min(missing)}"
        if extra := bank.keys() - wanted.keys():
            return f"the model has no {prefix}.{min(extra)}"
        count = (1, *bank["down"].shape)[-3] if len(banks) > 1 else shapes["down"][0]
        total += count
        for field, (_, *matrix) in wanted.items():
            if (found := (1, *bank[field].shape)[-3:]) != (count, *matrix):
                return (
                    f"{prefix}.{field} has (experts, outputs, inputs) {found}, "
                    f"but the model's has {(count, *matrix)}"
                )
            if (bank[field].bias is not None) != module.has_bias:
                verb = "lacks" if module.has_bias else "has"
                return f"{prefix}.{field} {verb} a bias, unlike the model's"
    if total != shapes["down"][0]:
        return f"{name} has {total} experts, but the model's has {shapes['down'][0]}"
    return None


def _refuse_dense(
    module: ExpertsModule, state_dict: Mapping[str, Any], prefix: str, *reports: Any
) -> None:
    """With strict=False, load_state_dict would pass over the experts' weights in silence."""
    errors = reports[-1]
    for key in (prefix + name for name in parameter_names(module)):
        if key in state_dict:
            errors.append(f"{key} is quantized: call moeops.transformers.dequantize_experts first")
