"""ggml's quantizers, from its shared library."""

import ctypes

import gguf
import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]


class Ggml:
    def __init__(self, path: str, format: str) -> None:
        self.type = gguf.GGMLQuantizationType[format.upper()]
        library = ctypes.CDLL(path)
        library.ggml_quantize_init(int(self.type))
        self._quantize = library.ggml_quantize_chunk
        pointer, size = np.ctypeslib.ndpointer(flags="C"), ctypes.c_int64
        self._quantize.argtypes = ctypes.c_int, pointer, pointer, size, size, size, pointer

    def quantize(self, matrix: Floats, importance: Floats) -> NDArray[np.uint8]:
        blocks = np.empty(gguf.quant_shape_to_byte_shape(matrix.shape, self.type), np.uint8)
        self._quantize(self.type, matrix, blocks, 0, *matrix.shape, importance)
        return blocks
