"""Weights in a safetensors file, saved whole or not at all, and mapped back without a copy.

docs/transformers.md specifies the file. This module needs safetensors and PyTorch, the one
framework whose tensors safetensors maps rather than reads.
"""

import contextlib
import json
import os
import shutil
import tempfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors
import torch
from numpy.typing import NDArray

from moeops import Bank, Experts, MoeError, Weight

__all__ = ["VERSION", "Contents", "StorageError", "load", "save"]

VERSION = 1
_OPTIONAL = ("local_scale", "super_scale", "code_scale", "code_zp", "bias")


class StorageError(ValueError):
    """The file is damaged, too new, not a moeops file, or made for another model."""


class Contents(NamedTuple):
    """What a file holds."""

    weights: dict[str, Weight]
    notes: dict[str, str]


class _Entry(NamedTuple):
    """A tensor as the file has it."""

    spec: safetensors.TensorSpec
    payload: NDArray[np.uint8]  # owns the memory that `spec` points at


def save(
    path: str | os.PathLike[str],
    weights: Mapping[str, Weight],
    notes: Mapping[str, str] | None = None,
) -> None:
    """Saves named weights, and `notes` of your own. On failure, an existing file is unchanged."""
    notes = {} if notes is None else notes
    _check_types("weights", weights, Weight)
    _check_types("notes", notes, str)
    target = Path(path).resolve()
    _check_target(target)
    entries: dict[str, _Entry] = {}
    for name, weight in weights.items():
        _check(name, weight)
        entries |= {f"{name}.{field}": _entry(array) for field, array in weight.arrays.items()}
    metadata = {
        "moeops.version": str(VERSION),
        "moeops.formats": json.dumps({name: w.format for name, w in weights.items()}),
        "moeops.notes": json.dumps(dict(notes)),
    }
    metadata["moeops.crc32"] = _checksum(metadata, entries)
    _replace(target, entries, metadata)


def load(path: str | os.PathLike[str], *, verify: bool = True) -> Contents:
    """Maps a file. `verify=False` skips the checksum, which is all that reads the payload."""
    with open(path, "rb"):  # for the usual OSError, which names the file
        pass
    try:
        with safetensors.safe_open(path, framework="pt") as file:
            metadata = file.metadata() or {}
            _check_version(path, metadata.get("moeops.version"))
            tensors = {name: file.get_tensor(name) for name in file.offset_keys()}
    except safetensors.SafetensorError as error:
        raise StorageError(f"{path} is damaged, or not a safetensors file: {error}") from error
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
    with contextlib.suppress(safetensors.SafetensorError), safetensors.safe_open(path, "pt") as old:
        if "moeops.version" not in (old.metadata() or {}):
            raise FileExistsError(
                f"could not write {path}: it holds tensors that moeops did not save; remove it "
                "first if they are to be lost"
            )


def _check_version(path: str | os.PathLike[str], version: str | None) -> None:
    if version is None:
        raise StorageError(f"{path} was not saved by moeops: its metadata has no moeops.version")
    if version != str(VERSION):
        raise StorageError(
            f"{path} has version {version!r}, but this release opens only version {VERSION}; "
            "a newer file needs a newer moeops"
        )


def _assemble(
    metadata: Mapping[str, str], tensors: dict[str, torch.Tensor], verify: bool
) -> Contents:
    if verify:
        entries = {name: _entry(tensor) for name, tensor in tensors.items()}
        if _checksum(metadata, entries) != metadata["moeops.crc32"]:
            raise ValueError("its checksum does not match its contents")
    weights = {}
    for name, format in dict(json.loads(metadata["moeops.formats"])).items():
        optional = {f: tensors.pop(f"{name}.{f}", None) for f in _OPTIONAL}
        weights[name] = Weight(str(format), tensors.pop(f"{name}.data"), **optional)
        _check(name, weights[name])
    if tensors:
        raise ValueError(f"the tensor {min(tensors)} belongs to no weight")
    return Contents(weights, dict(json.loads(metadata["moeops.notes"])))


def _check(name: str, weight: Weight) -> None:
    """That the tensors are those of the weight's format."""
    try:
        # The library checks a weight as part of a bank, so give it a partner that takes no memory.
        partner = np.broadcast_to(np.float32(0), weight.shape).swapaxes(-1, -2)
        Experts(Bank(up=weight, down=partner), activation="relu2")
    except (MoeError, ValueError, TypeError) as error:
        raise ValueError(f"{name} is not a valid weight: {error}") from error


def _entry(tensor: Any) -> _Entry:
    if isinstance(tensor, torch.Tensor):
        # Not view(-1), which leaves a single element the stride that it had.
        flat = tensor.detach().contiguous().as_strided([tensor.numel()], [1])
        payload = flat.view(torch.uint8).numpy()
    else:
        payload = np.ascontiguousarray(tensor).reshape(-1).view(np.uint8)
    spec = safetensors.TensorSpec(
        dtype=str(tensor.dtype).removeprefix("torch."),
        shape=tensor.shape,
        data_ptr=payload.ctypes.data,
        data_len=payload.size,
    )
    return _Entry(spec, payload)


def _checksum(metadata: Mapping[str, str], entries: Mapping[str, _Entry]) -> str:
    """It covers the header too: one wrong letter there can change what the bytes mean."""
    crc = zlib.crc32((metadata["moeops.formats"] + metadata["moeops.notes"]).encode())
    for name in sorted(entries):
        spec, payload = entries[name]
        crc = zlib.crc32(" ".join([name, spec.dtype, *map(str, spec.shape)]).encode(), crc)
        crc = zlib.crc32(payload.data, crc)
    return f"{crc:08x}"


def _replace(path: Path, entries: Mapping[str, _Entry], metadata: dict[str, str]) -> None:
    """Writes beside `path` and renames, so a mapping of the old file keeps the old bytes."""
    with tempfile.TemporaryDirectory(prefix=".moeops-", dir=path.parent) as folder:
        new, plain = Path(folder, "new"), Path(folder, "plain")
        try:
            safetensors.serialize_file({n: e.spec for n, e in entries.items()}, new, metadata)
        except safetensors.SafetensorError as error:
            raise OSError(f"could not write {path}: {error}") from error
        # safetensors makes its files private. Take the old file's mode, or what the umask allows.
        plain.touch()
        shutil.copymode(path if path.exists() else plain, new)
        _sync(new)
        new.replace(path)
    _sync(path.parent)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
