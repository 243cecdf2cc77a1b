"""ggml's own decoders, from the library that comes with llama-cpp-python."""

import ctypes
import importlib.metadata

import numpy as np

# The types that the `gguf` package cannot decode, and their numbers.
TYPES = {"Q1_0": 41, "Q2_0": 42, "F8_E4M3": 43}

_package = importlib.metadata.distribution("llama-cpp-python")
_ggml = ctypes.CDLL(str(_package.locate_file("llama_cpp/lib/libggml-base.so")))
_ggml.ggml_blck_size.restype = _ggml.ggml_type_size.restype = ctypes.c_int64


def block_of(name):
    """The inputs and the bytes of a block."""
    return _ggml.ggml_blck_size(TYPES[name]), _ggml.ggml_type_size(TYPES[name])


def decoded(name, data):
    inputs, length = block_of(name)
    out = np.empty((*data.shape[:-1], data.shape[-1] // length * inputs), np.float32)
    decode = getattr(_ggml, f"dequantize_row_{name.lower()}")
    decode(np.ascontiguousarray(data).ctypes, out.ctypes, ctypes.c_int64(out.size))
    return out
