"""Runs transformers' from_pretrained, but keeps the experts' tensors from it."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from moeops import Weight

from ._mapped import MappedFiles
from ._modules import ExpertsModule, find_experts, parameter_names
from ._quantize import check_runnable


@dataclasses.dataclass(frozen=True)
class Deferred:
    """A tensor that is made when transformers asks for it, which it does with `[...]`."""

    make: Callable[[], torch.Tensor]
    files: MappedFiles

    def __getitem__(self, _: Any) -> torch.Tensor:
        tensor = self.make()
        self.files.release()
        return tensor


class Split(NamedTuple):
    experts: dict[str, dict[str, Weight]]  # by module, as QuantizedWeights takes them
    rest: dict[str, Deferred]
    transforms: list[Any]  # what transformers has yet to do to `rest`


class Loaded(NamedTuple):
    model: Any  # whose experts' parameters are on the meta device
    report: dict[str, Any]
    modules: dict[str, ExpertsModule]
    experts: dict[str, dict[str, Weight]]


def load_around_experts(
    model_class: Any, name: str | None, split: Callable[..., Split], **kwargs: Any
) -> Loaded:
    """`split` gets the empty model, its experts modules, the files' paths and their transforms."""
    found = []

    def fill(model: Any, _: Any, paths: Any, settings: Any, *more: Any, **named: Any) -> Any:
        modules = find_experts(model, adapt=True)
        for module in modules.values():
            check_runnable(module)
        experts, rest, transforms = split(model, modules, paths, settings.weight_mapping)
        found.append((modules, experts))
        settings = dataclasses.replace(settings, weight_mapping=transforms)
        result = model_class._load_pretrained_model(model, rest, paths, settings, *more, **named)
        for prefix, module in modules.items():
            result[0].missing_keys -= {f"{prefix}.{key}" for key in parameter_names(module)}
        return result

    # from_pretrained has no hook between building a model and filling it. So it is called on a
    # subclass that overrides the filling, and that makes instances of the class itself.
    members = {
        "__module__": model_class.__module__,
        "__new__": lambda _, *args, **named: model_class(*args, **named),
        "_load_pretrained_model": staticmethod(fill),
    }
    stand_in: Any = type(model_class.__name__, (model_class,), members)
    model, report = stand_in.from_pretrained(name, output_loading_info=True, **kwargs)
    return Loaded(model, report, *found.pop())
