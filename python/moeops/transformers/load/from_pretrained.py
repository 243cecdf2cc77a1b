"""Runs transformers' from_pretrained, but keeps the experts' tensors from it."""

import dataclasses
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch

from moeops import Weight

from .._mapped import CheckpointError, MappedFiles
from .._modules import ExpertsModule, find_experts, parameter_names
from .._quantized import shapes_of
from ..quantize.experts import check_runnable
from .sizes import ANY_SIZE, EXPERTS, behind, cite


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
    matrices: Mapping[str, Weight] = {}  # by the name of the parameter that each replaces


class Loaded(NamedTuple):
    model: Any  # whose experts' parameters are on the meta device
    report: dict[str, Any]
    modules: dict[str, ExpertsModule]
    experts: dict[str, dict[str, Weight]]
    matrices: dict[str, Weight]


def load_around_experts(
    model_class: Any, name: str | None, layout: str, split: Callable[..., Split], /, **kwargs: Any
) -> Loaded:
    """`split` gets the empty model, its experts modules, the files' paths and their transforms."""
    found = []

    def fill(model: Any, _: Any, paths: Any, settings: Any, *more: Any, **named: Any) -> Any:
        modules = find_experts(model, adapt=True)
        for prefix, module in modules.items():
            if 0 in shapes_of(module)["down"]:
                raise CheckpointError(f"{prefix} would be empty{cite(module.config, EXPERTS)}")
            check_runnable(module)
        experts, rest, transforms, matrices = split(model, modules, paths, settings.weight_mapping)
        for target, source in model.all_tied_weights_keys.items():
            if source in matrices and target not in matrices and target not in rest:
                matrices = {**matrices, target: matrices[source]}
        untied = [key for key in model.all_tied_weights_keys.items() if matrices.keys() & set(key)]
        for target, _ in untied:
            del model.all_tied_weights_keys[target]
        for key in matrices:  # The model's device is that of its first parameter.
            empty: Any = torch.nn.Parameter(torch.empty(0, dtype=model.config.dtype, device="cpu"))
            empty._is_hf_initialized = True
            model.get_submodule(key.removesuffix(".weight")).weight = empty
        found.append((modules, experts, dict(matrices)))
        settings = dataclasses.replace(settings, weight_mapping=transforms)
        result = model_class._load_pretrained_model(model, rest, paths, settings, *more, **named)
        for prefix, module in modules.items():
            result[0].missing_keys -= {f"{prefix}.{key}" for key in parameter_names(module)}
        result[0].missing_keys -= matrices.keys()
        _check_filled(model, layout, result[0])
        return result

    def build(_: Any, config: Any, *args: Any, **named: Any) -> Any:
        try:
            return model_class(config, *args, **named)
        except (ArithmeticError, AssertionError, LookupError, RuntimeError) as error:
            fault = f"transformers cannot build the model: {error!r}"
            raise CheckpointError(fault + cite(config, ANY_SIZE)) from error

    # from_pretrained has no hook between building a model and filling it. So it is called on a
    # subclass that overrides the filling, and that makes instances of the class itself.
    members = {
        "__module__": model_class.__module__,
        "__new__": build,
        "_load_pretrained_model": staticmethod(fill),
    }
    stand_in: Any = type(model_class.__name__, (model_class,), members)
    model, report = stand_in.from_pretrained(name, output_loading_info=True, **kwargs)
    if report["missing_keys"]:
        raise _nothing_fits(model, layout, min(report["missing_keys"]))
    return Loaded(model, report, *found.pop())


def _check_filled(model: Any, layout: str, report: Any) -> None:
    """Next, transformers would allocate whatever is wanting, at any size that the config gives."""
    if report.mismatched_keys:
        key, found, wanted = min(report.mismatched_keys)
        raise _nothing_fits(model, layout, key, f", which is {list(wanted)} and not {list(found)}")
    tied = {key for pair in model.all_tied_weights_keys.items() for key in pair}
    optional = model._keys_to_ignore_on_load_missing or ()
    for key in sorted(report.missing_keys - tied):
        if not any(re.search(pattern, key) for pattern in optional):
            raise _nothing_fits(model, layout, key)


def _nothing_fits(model: Any, layout: str, key: str, shapes: str = "") -> CheckpointError:
    fields = cite(model.config, behind(key))
    return CheckpointError(f"the {layout} checkpoint has nothing that fits {key}{shapes}{fields}")
