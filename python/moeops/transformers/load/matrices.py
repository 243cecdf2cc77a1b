"""The matrices that are not experts', and that keep their stored format."""

import dataclasses
from typing import Any

import torch

from moeops import Weight

from .._mapped import MappedFiles
from .._matrices import Matrix, take_floats
from .packing import packed


def can_keep(model: Any, name: str, weight: Weight) -> bool:
    """Whether that weight may stand in for the parameter. An embedding needs plain rows."""
    owner, _, field = name.rpartition(".")
    try:
        module = model.get_submodule(owner)
    except AttributeError:
        return False
    looks_up = type(module) is torch.nn.Embedding and module.max_norm is None
    fits = type(module) is torch.nn.Linear or (looks_up and weight.arrays.keys() == {"data"})
    return fits and field == "weight" and weight.shape == module.weight.shape


def install(model: Any, weights: dict[str, Weight], files: MappedFiles, pack: bool) -> None:
    """It empties `weights`, in which tied modules have the same one."""
    names: dict[int, list[str]] = {}
    for name, weight in weights.items():
        names.setdefault(id(weight), []).append(name)
    for tied in names.values():
        weight, *_ = [weights.pop(name) for name in tied]
        modules = [model.get_submodule(name.removesuffix(".weight")) for name in tied]
        kinds = set(map(type, modules))
        rows = weight if torch.nn.Embedding in kinds else None
        if pack and rows is not None:
            rows = dataclasses.replace(rows, data=torch.as_tensor(rows.data).clone())
        if pack and torch.nn.Linear in kinds and (rows is None or rows.format != "dense"):
            weight = packed({"": weight})[""]
        elif rows is not None:
            weight = rows
        matrix = Matrix(weight, rows, files.stamps_behind(weight.arrays.values()))
        for module in modules:
            matrix.attach(module, model.config.dtype)
        files.release()
    take_floats(model)
