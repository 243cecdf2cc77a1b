"""Tells checkpoints of one shape apart, by checksums of a few rows of every matrix."""

import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import torch

from moeops import storage

from ._modules import ExpertsModule, dense_fields, parameters
from ._quantized import quantized_weights

# By the ends of their notes' names.
Origin = Mapping[str, str]

_SIGNS = "origin"  # No cast changes them, but neither may fine-tuning.
_CASTS = {"f32": torch.float32, "bf16": torch.bfloat16, "f16": torch.float16}


def origin_of(module: ExpertsModule) -> Origin:
    if quantized := quantized_weights(module):
        return quantized.origin
    return origin_of_banks([dense_fields(module, parameters(module))])


def origin_of_banks(banks: Sequence[Mapping[str, Any]]) -> Origin:
    """Their weights are tensors, and not packed."""
    weights = [weight for bank in banks for _, weight in sorted(bank.items())]
    if any(weight.data.is_meta for weight in weights):
        return {}
    if (formats := {weight.format for weight in weights}) != {"dense"}:
        rows = (_ends(weight.data) for weight in weights)
        return {f"{_SIGNS}.{'+'.join(sorted(formats))}": _checksum(rows)}
    sample = torch.cat([torch.cat(list(_sample(bank)), 1) for bank in banks])
    signs = _checksum(bank["down"].data[..., 0, :].signbit() for bank in banks)
    casts = {f"{_SIGNS}.{name}": _checksum([sample.to(dtype)]) for name, dtype in _CASTS.items()}
    return {_SIGNS: signs, **casts}


def origin_in(notes: Mapping[str, str], name: str) -> Origin:
    own = (key for key in notes if key.startswith(f"{name}.{_SIGNS}"))
    return {key.removeprefix(f"{name}."): notes[key] for key in own}


def differ(first: Origin, second: Origin) -> bool:
    """One model may be a cast of the other, so one equal checksum is enough."""
    common = first.keys() & second.keys()
    return bool(common) and all(first[key] != second[key] for key in common - {_SIGNS} or common)


def _ends(matrices: torch.Tensor) -> torch.Tensor:
    return torch.cat([matrices[..., 0, :], matrices[..., -1, :]], -1)


def _sample(bank: Mapping[str, Any]) -> Iterator[torch.Tensor]:
    """Each [E, some], in f32."""
    for field in sorted(bank, key=("gate_up", "gate", "up", "down").index):
        data, bias = bank[field].data, bank[field].bias
        halves = 2 if field == "gate_up" else 1
        for i, half in enumerate(data.chunk(halves, -2)):
            yield torch.atleast_2d(_ends(half)).float()
            if bias is not None:
                yield torch.atleast_2d(bias.chunk(halves, -1)[i]).float()


def _checksum(tensors: Iterable[torch.Tensor]) -> str:
    crc = 0
    for tensor in tensors:
        crc = zlib.crc32(storage._bytes(tensor.cpu()).data, crc)
    return f"{crc:08x}"
