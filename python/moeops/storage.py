"""Weights in a safetensors file, saved whole or not at all, and mapped back without a copy.

docs/formats.md specifies the file. This module needs safetensors and PyTorch, the one
framework whose tensors safetensors maps rather than reads.
"""

import contextlib
import dataclasses
import json
import os
import zlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import safetensors
import torch
from numpy.typing import NDArray

from moeops import MoeError, Weight, unpack

from ._arrays import DTYPE_NAMES, dtype_name, stand_in
from ._call import Call
from ._replacing import replacing
from ._safetensors import Spec, lay_out
from ._weights import AXES, SETTINGS, check_weight, describe_unpacked, settings_of

__all__ = ["VERSION", "Contents", "StorageError", "load", "save"]

VERSION = 2
# A file that needs no more than these is saved as version 1, which earlier releases open too.
_VERSION_1_FIELDS = {"data", "local_scale", "super_scale", "code_scale", "code_zp", "bias"}
_GROUPED = ("fp8", "int4", "gptq", "awq", "int8")
_TEXTS = ("moeops.formats", "moeops.notes", "moeops.settings")


class StorageError(ValueError):
    """The file is damaged, too new, not a moeops file, or made for another model."""


class Contents(NamedTuple):
    """What a file holds."""

    weights: dict[str, Weight]
    notes: dict[str, str]


def save(
    path: str | os.PathLike[str],
    weights: Mapping[str, Weight],
    notes: Mapping[str, str] | None = None,
) -> None:
    """Saves named weights, and `notes` of your own. On failure, an existing file is unchanged.

    A packed weight is saved as its original would be.
    """
    notes = {} if notes is None else notes
    _check_types("weights", weights, Weight)
    _check_types("notes", notes, str)
    target = Path(path).resolve()
    _check_target(target)
    formats, settings = {}, {}
    specs: dict[str, Spec] = {}
    for name, weight in weights.items():
        _check(name, weight)
        formats[name], parts, settings[name] = _plain_layout(weight)
        specs |= {f"{name}.{field}": spec for field, spec in parts.items()}
    metadata = {
        "moeops.version": "1",
        "moeops.formats": json.dumps(formats),
        "moeops.notes": json.dumps(dict(notes)),
    }
    fields = {key.rpartition(".")[2] for key in specs}
    if fields - _VERSION_1_FIELDS or any(settings.values()):
        metadata |= {"moeops.version": str(VERSION), "moeops.settings": json.dumps(settings)}
    with replacing(target) as file:
        _write(file, weights, specs, metadata)


def load(path: str | os.PathLike[str], *, verify: bool = True) -> Contents:
    """Maps a file. `verify=False` skips the checksum, which is all that reads the payload."""
    with open(path, "rb"):  # for the usual OSError, which names the file
        pass
    try:
        with safetensors.safe_open(path, framework="pt") as file:
            metadata = file.metadata() or {}
            tensors = {name: file.get_tensor(name) for name in file.offset_keys()}
    except safetensors.SafetensorError as error:
        raise StorageError(f"{path} is damaged, or not a safetensors file: {error}") from error
    return _contents(path, metadata, tensors, verify)


def _contents(
    path: str | os.PathLike[str],
    metadata: Mapping[str, str],
    tensors: dict[str, torch.Tensor],
    verify: bool,
) -> Contents:
    _check_version(path, metadata.get("moeops.version"))
    try:
        return _assemble(metadata, tensors, verify)
    except KeyError as error:
        raise StorageError(f"{path} is damaged: it lacks {error}") from error
    except (ValueError, TypeError) as error:
        raise StorageError(f"{path} is damaged: {error}") from error


def _check_types(name: str, mapping: object, kind: type) -> None:
    if not isinstance(mapping, Mapping) or not all(
        isinstance(key, str) and isinstance(value, kind) for key, value in mapping.items()
    ):
        raise TypeError(f"{name} must be a mapping from str to {kind.__name__}")


def _check_target(path: Path) -> None:
    """A rename would replace anything: a pipe, a device, or the checkpoint of the model itself."""
    if not path.parent.is_dir():
        raise FileNotFoundError(f"could not write {path}: there is no folder {path.parent}")
    if not path.exists():
        return
    if not path.is_file():
        raise FileExistsError(f"could not write {path}: it is not a regular file")
    if not path.stat().st_mode & 0o222 or not os.access(path, os.W_OK):
        raise PermissionError(f"could not write {path}: it is read-only")
    with contextlib.suppress(safetensors.SafetensorError), safetensors.safe_open(path, "pt") as old:
        if "moeops.version" not in (old.metadata() or {}):
            raise FileExistsError(
                f"could not write {path}: it holds tensors that moeops did not save; remove it "
                "first if they are to be lost"
            )


def _check_version(path: str | os.PathLike[str], version: str | None) -> None:
    if version is None:
        raise StorageError(f"{path} was not saved by moeops: its metadata has no moeops.version")
    if version not in map(str, range(1, VERSION + 1)):
        raise StorageError(
            f"{path} has version {version!r}, but this release opens only versions 1 to {VERSION}; "
            "a newer file needs a newer moeops"
        )


def _assemble(
    metadata: Mapping[str, str], tensors: dict[str, torch.Tensor], verify: bool
) -> Contents:
    if verify:
        specs = {name: _spec(tensor) for name, tensor in tensors.items()}
        if _checksum(metadata, specs, lambda n: _bytes(tensors[n])) != metadata["moeops.crc32"]:
            raise ValueError("its checksum does not match its contents")
    weights = {}
    settings = None if metadata["moeops.version"] == "1" else metadata["moeops.settings"]
    numbers = dict(json.loads(settings or "{}"))
    known = AXES.keys() if settings else _VERSION_1_FIELDS
    for name, format in dict(json.loads(metadata["moeops.formats"])).items():
        own = dict(numbers.get(name, {}))
        if unknown := own.keys() - SETTINGS:
            raise ValueError(f"{name} has the unknown setting {min(unknown)}")
        own |= {field: tensors.pop(f"{name}.{field}", None) for field in known - {"data"}}
        weights[name] = Weight(str(format), tensors.pop(f"{name}.data"), **own)
        if weights[name].format == "packed":
            raise ValueError(f"{name} is packed, which is no format for a file")
        weights[name] = _with_groups(weights[name])
        _check(name, weights[name])
    if tensors:
        raise ValueError(f"the tensor {min(tensors)} belongs to no weight")
    return Contents(weights, dict(json.loads(metadata["moeops.notes"])))


def _with_groups(weight: Weight) -> Weight:
    """In a file, a group's size that is not set comes from the shapes, whatever they give."""
    if weight.scales is None or weight.scales.ndim < 2 or weight.format not in _GROUPED:
        return weight
    counts = weight.scales.shape[-2:][:: -1 if weight.format in ("gptq", "awq") else 1]
    fields: dict[str, Any] = {
        field: size
        for field, length, count in zip(
            ("group_outputs", "group_inputs"), weight.shape[-2:], counts, strict=True
        )
        if count > 1 and not getattr(weight, field) and not length % count
        if (size := length // count).bit_count() > 1
    }
    return dataclasses.replace(weight, **fields)


def _check(name: str, weight: Weight) -> None:
    """That the tensors are those of the weight's format."""
    try:
        check_weight(Call("moe_weight_shape"), weight)
    except (MoeError, ValueError, TypeError) as error:
        raise ValueError(f"{name} is not a valid weight: {error}") from error


def _plain_layout(weight: Weight) -> tuple[str, dict[str, Spec], dict[str, int]]:
    """The weight's format, tensors and settings, as the file has them."""
    format, settings = weight.format, {key: int(n) for key, n in settings_of(weight).items()}
    specs = {field: _spec(array, stand_in(field, array)) for field, array in weight.arrays.items()}
    if format == "packed":
        format, parts, settings = describe_unpacked(Call("moe_unpack"), weight)
        specs |= {field: Spec(DTYPE_NAMES[dtype], shape) for field, (dtype, shape) in parts.items()}
    return format, specs, settings


def _spec(tensor: Any, dtype: int | None = None) -> Spec:
    return Spec(DTYPE_NAMES[dtype] if dtype else dtype_name(tensor), tuple(tensor.shape))


def _bytes(tensor: Any) -> NDArray[np.uint8]:
    if isinstance(tensor, torch.Tensor):
        # Not view(-1), which leaves a single element the stride that it had.
        flat = tensor.detach().contiguous().as_strided([tensor.numel()], [1])
        return flat.view(torch.uint8).numpy()
    return np.ascontiguousarray(tensor).reshape(-1).view(np.uint8)


def _checksum(
    metadata: Mapping[str, str], specs: Mapping[str, Spec], read: Callable[[str], NDArray[np.uint8]]
) -> str:
    """It covers the header too: one wrong letter there can change what the bytes mean."""
    crc = zlib.crc32("".join(metadata.get(key, "") for key in _TEXTS).encode())
    for name, spec in sorted(specs.items()):
        crc = zlib.crc32(" ".join([name, spec.file_dtype, *map(str, spec.shape)]).encode(), crc)
        crc = zlib.crc32(read(name).data, crc)
    return f"{crc:08x}"


def _write(
    file: BinaryIO,
    weights: Mapping[str, Weight],
    specs: Mapping[str, Spec],
    metadata: dict[str, str],
) -> None:
    """Writes each tensor as the checksum reaches it, so that one weight at a time is unpacked."""
    _, starts = lay_out(specs, metadata | {"moeops.crc32": "0" * 8})
    current: dict[str, Weight] = {}

    def write_tensor(key: str) -> NDArray[np.uint8]:
        name, _, field = key.rpartition(".")
        if name not in current:
            current.clear()
            weight = weights[name]
            current[name] = unpack(weight) if weight.format == "packed" else weight
        payload = _bytes(current[name].arrays[field])
        file.seek(starts[key])
        file.write(payload.data)
        return payload

    head, _ = lay_out(specs, metadata | {"moeops.crc32": _checksum(metadata, specs, write_tensor)})
    file.seek(0)
    file.write(head)
