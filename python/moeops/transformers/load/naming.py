"""Tells from a tensor's name which part of which experts it is, by transformers' own mappings."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from transformers import core_model_loading as conversions

from .. import _families
from .._mapped import CheckpointError
from .._modules import ExpertsModule, projections
from .._quantized import shapes_of

# Quantizers that only know linear layers give each expert its own, whatever the family saves.
_UNFUSED = (
    re.compile(r"(?P<module>.+)\.(?P<expert>\d+)\.(?P<field>gate_up|gate|up|down)_proj\.weight"),
    re.compile(r"(?P<module>.+)\.(?P<field>gate_up|gate|up|down)_projs\.(?P<expert>\d+)\.weight"),
)
_ADAPTED: dict[type, dict[str, str]] = {
    _families.DbrxBlock: {
        "experts.mlp.w1": "gate",
        "experts.mlp.v1": "up",
        "experts.mlp.w2": "down",
    },
    _families.JetMoeBlock: {"input_linear.weight": "gate_up", "output_linear.weight": "down"},
}


class Place(NamedTuple):
    module: str
    field: str  # of a Bank
    expert: int | None = None  # None: all of them
    transposed: bool | None = False  # [K, N]. None: only if the shape calls for it.
    alternates: bool = False  # gate and up, by output
    joined: bool = False  # The experts follow each other along the first of two axes.


def _last_number(key: str) -> int:
    return int(re.findall(r"\.(\d+)\.", key)[-1])


class Namer:
    def __init__(
        self, model: Any, modules: Mapping[str, ExpertsModule], transforms: Sequence[Any]
    ) -> None:
        self._modules = modules
        self._state = model.state_dict()
        self._prefix = model.base_model_prefix
        self._renamings = [t for t in transforms if isinstance(t, conversions.WeightRenaming)]
        self._converters = [t for t in transforms if isinstance(t, conversions.WeightConverter)]
        self._places: dict[str, Place] = {}
        for name, module in modules.items():
            for field in projections(module):
                alternates = field == "gate_up" and not module.is_concatenated
                place = Place(name, field, None, module.is_transposed, alternates)
                self._places[f"{name}.{field}_proj"] = place
            block = name.rpartition(".")[0]
            kind = type(model.get_submodule(block))
            joined = kind is _families.DbrxBlock
            for key, field in _ADAPTED.get(kind, {}).items():
                place = Place(name, field, transposed=joined and field == "down", joined=joined)
                self._places[f"{block}.{key}"] = place

    def place(self, key: str) -> Place | None:
        """None for a tensor of the rest of the model."""
        target, pattern = self._rename(key, self._renamings, self._converters)
        if (place := self._places.get(target)) and pattern is not None:
            return self._converted(key, place, pattern)
        target, _ = self._rename(key, self._renamings)
        for name in (target, key, target.removesuffix(".weight")):
            if place := self._places.get(self._rename(name)[0]):
                return place
        for unfused in _UNFUSED:
            if found := unfused.fullmatch(target):
                down = self._places.get(self._rename(f"{found['module']}.down_proj")[0])
                if down:
                    module, field = self._modules[down.module], found["field"]
                    alternates = field == "gate_up" and not module.is_concatenated
                    return Place(down.module, field, int(found["expert"]), False, alternates)
        return None

    def parameter(self, key: str) -> str:
        """The one that gets the tensor unchanged, or "" if transformers converts it."""
        target, pattern = conversions.rename_source_key(
            key, self._renamings, self._converters, self._prefix, self._state
        )
        return target if pattern is None else ""

    def _rename(
        self, key: str, renamings: Sequence[Any] = (), converters: Sequence[Any] = ()
    ) -> tuple[str, str | None]:
        return conversions.rename_source_key(
            key, list(renamings), list(converters), self._prefix, self._places
        )

    def _converted(self, key: str, place: Place, pattern: str) -> Place:
        """Where the converter's operations would have copied the tensor."""
        converter = next(c for c in self._converters if pattern in c.source_patterns)
        half = "up" if converter.source_patterns.index(pattern) else "gate"
        for step in converter.operations:
            match type(step).__name__, vars(step):
                case "MergeModulelist", {"dim": 0}:
                    place = place._replace(expert=_last_number(key))
                case "Concatenate", {"dim": 1} if len(converter.source_patterns) == 2:
                    place = place._replace(field=half, alternates=False)
                case "ErnieFuseAndSplitTextVisionExperts", _:
                    # One list holds the text's experts, and then as many for images.
                    count, _, _ = shapes_of(self._modules[place.module])["down"]
                    module, expert = place.module, _last_number(key)
                    if expert >= count:
                        module, expert = module.replace("text_moe", "vision_moe"), expert - count
                    place = Place(module, "down" if place.field == "down" else half, expert)
                case "Transpose", {"dim0": 1, "dim1": 2, "check_dims": by_shape}:
                    place = place._replace(transposed=None if by_shape else not place.transposed)
                case "Interleave", {"dim": 1, "inverse": False}:
                    place = place._replace(alternates=True)
                case name, _:
                    raise CheckpointError(
                        f"moeops cannot read {key} in place: transformers converts it with {name}"
                    )
        return place
