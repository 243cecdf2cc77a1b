"""The metadata and the mapped tensors of a GGUF file."""

import dataclasses
import math
import struct
from typing import Any

import numpy as np
import torch
from transformers.integrations.gguf import reader

from moeops import MoeError, Weight, dequantize, ggml_weight

from ._mapped import CheckpointError, MappedFiles, bytes_of

_F16, _BF16 = 1, 30


@dataclasses.dataclass(frozen=True)
class GgufTensor:
    name: str
    type: int
    shape: tuple[int, ...]
    memory: memoryview  # to the end of the file

    def weight(self) -> Weight:
        """Unless it has three axes, it is read as one matrix."""
        shape = self.shape if len(self.shape) == 3 else (math.prod(self.shape[:-1]), self.shape[-1])
        # NumPy has no bfloat16 of its own, and f16 takes the same bytes.
        type = _F16 if self.type == _BF16 else self.type
        try:
            weight = ggml_weight(type, np.frombuffer(self.memory, np.uint8), shape)
        except MoeError as error:
            raise CheckpointError(f"cannot read GGUF's {self.name}: {error}") from error
        dtype = "bfloat16" if self.type == _BF16 else str(weight.data.dtype)
        data = bytes_of(self.memory[: weight.nbytes]).view(getattr(torch, dtype))
        return Weight(weight.format, data.view(weight.data.shape))

    def floats(self, dtype: torch.dtype = torch.float32) -> torch.Tensor:
        values: torch.Tensor = dequantize(self.weight(), dtype=dtype)
        return values.view(self.shape)


def read_gguf(files: MappedFiles, path: str) -> tuple[dict[str, Any], dict[str, GgufTensor]]:
    """transformers' GgufHeader would refuse the types that it cannot decode, such as MXFP4."""
    try:
        memory = memoryview(files.map(path))
        blob = np.frombuffer(memory, np.uint8)
        metadata, count, position = reader._read_metadata(blob, path)
        entries, position = reader._read_tensor_table(blob, count, position)
    except (struct.error, ValueError) as error:
        raise CheckpointError(f"{path} is damaged, or not a GGUF file: {error}") from error
    if (parts := metadata.get("split.count", 1)) > 1:
        raise CheckpointError(
            f"{path} is a GGUF file split in {parts}: join them with llama-gguf-split --merge"
        )
    base = position + -position % metadata.get("general.alignment", 32)
    tensors = {
        name: GgufTensor(name, type, shape, memory[base + offset :])
        for name, shape, type, offset in entries
    }
    for tensor in tensors.values():
        tensor.weight()  # to find a file cut short, or an unknown type, before anything is read
    return metadata, tensors
