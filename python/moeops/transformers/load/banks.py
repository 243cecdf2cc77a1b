"""Sorts a checkpoint's weights into the banks of each experts module."""

import dataclasses
from collections.abc import Mapping

import torch

from moeops import Weight

from .._mapped import CheckpointError
from .._modules import ExpertsModule
from .._quantized import by_name, misfit, shapes_of
from .._views import deinterleaved, transposed
from .naming import Place
from .parts import checked_shape
from .sizes import EXPERTS, LAYERS, cite

_FLOATS = (torch.float32, torch.float16, torch.bfloat16, torch.float64)


class Sorter:
    def __init__(self, modules: Mapping[str, ExpertsModule]) -> None:
        self._modules = modules
        self._shapes = {name: shapes_of(module) for name, module in modules.items()}
        self._banks: dict[str, dict[int | None, dict[str, Weight]]] = {name: {} for name in modules}

    def add(self, key: str, place: Place, weight: Weight, bias: torch.Tensor | None) -> None:
        data = torch.as_tensor(weight.data)
        if weight.format == "dense" and data.dtype not in _FLOATS:
            raise CheckpointError(f"{key} is {data.dtype}, but has no scales that moeops knows")
        count, _, _ = self._shapes[place.module]["down"]
        if place.joined and weight.format == "dense" and data.ndim == 2 and not len(data) % count:
            weight = Weight("dense", data.unflatten(0, (count, -1)))
        if weight.data.ndim != (3 if place.expert is None else 2):
            holds = "all the experts" if place.expert is None else "one expert"
            raise CheckpointError(f"{key} has the shape {list(data.shape)}, but must hold {holds}")
        if place.transposed or (place.transposed is None and not self._fits(place, weight)):
            weight = transposed(weight)
        # Older GPTQ tools give every layer a bias, of zeros.
        if bias is not None and (self._modules[place.module].has_bias or bias.any()):
            weight = dataclasses.replace(weight, bias=bias.clone())
        checked_shape(key, weight)
        fields = {place.field: weight}
        if place.alternates:
            fields = dict(zip(("gate", "up"), deinterleaved(weight, key), strict=True))
        bank = self._banks[place.module].setdefault(place.expert, {})
        if bank.keys() & fields.keys():
            raise CheckpointError(f"{key} is the second tensor for its part of {place.module}")
        bank |= fields

    def _fits(self, place: Place, weight: Weight) -> bool:
        return weight.data.shape == self._shapes[place.module][place.field]

    def finish(self) -> dict[str, dict[str, Weight]]:
        """The `weights` of each module's QuantizedWeights."""
        done = {}
        for name, banks in self._banks.items():
            count, _, _ = self._shapes[name]["down"]
            config = self._modules[name].config
            if not banks:
                raise CheckpointError(
                    f"the checkpoint has no weights for {name}{cite(config, LAYERS)}"
                )
            order = [None] if None in banks else range(count)
            if extra := [expert for expert in banks if expert not in order]:
                fault = f"the checkpoint has an expert {extra[0]} too many in {name}"
                raise CheckpointError(fault + cite(config, EXPERTS))
            if lacking := [expert for expert in order if expert not in banks]:
                fault = f"the checkpoint lacks expert {lacking[0]} of {name}"
                raise CheckpointError(fault + cite(config, EXPERTS))
            done[name] = by_name([banks[expert] for expert in order])
            if reason := misfit(name, self._modules[name], done[name]):
                formats = " and ".join(sorted({w.format.upper() for w in done[name].values()}))
                fault = f"the {formats} checkpoint does not fit its config: {reason}"
                raise CheckpointError(fault + cite(config, EXPERTS))
            check_alike(done[name], f"{name}.")
        return done


def check_alike(weights: Mapping[str, Weight], prefix: str = "") -> None:
    """An optional tensor that only some of a format's weights have has been lost."""
    for field in ("zeros", "input_groups"):
        formats = {w.format for w in weights.values() if field in w.arrays}
        for key, weight in weights.items():
            if weight.format in formats and field not in weight.arrays:
                raise CheckpointError(f"the checkpoint lacks the {field} of {prefix}{key}")
