"""The few calls that the oracles need, on the shared library that $MOEOPS_LIBRARY names."""

import ctypes
import itertools
import os

import numpy as np

lib = ctypes.CDLL(os.environ["MOEOPS_LIBRARY"])
lib.moe_backend_name.restype = ctypes.c_char_p
lib.moe_format_name.restype = ctypes.c_char_p
lib.moe_last_error.restype = ctypes.c_char_p

DTYPES = {"float32": 1, "uint8": 8}
Axes = ctypes.c_int64 * 8


def names(name_of):
    return [name.decode() for name in itertools.takewhile(bool, map(name_of, itertools.count()))]


BACKENDS = names(lib.moe_backend_name)
FORMATS = names(lib.moe_format_name)


class Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("dtype", ctypes.c_int),
        ("ndim", ctypes.c_int32),
        ("shape", Axes),
        ("strides", Axes),
    )


class Weight(ctypes.Structure):
    _fields_ = (("format", ctypes.c_int), ("data", Tensor), ("other_tensors", Tensor * 5))


class DequantizeArgs(ctypes.Structure):
    _fields_ = (("weight", Weight), ("out", Tensor))


class QuantizeArgs(ctypes.Structure):
    _fields_ = (("source", Tensor), ("importance", Tensor), ("weight", Weight))


class Options(ctypes.Structure):
    _fields_ = (
        ("threads", ctypes.c_int32),
        ("backend", ctypes.c_char_p),
        ("pool_and_allocator", ctypes.c_void_p * 5),
    )


def tensor(array):
    strides = (stride // array.itemsize for stride in array.strides)
    dtype = DTYPES[array.dtype.name]
    return Tensor(array.ctypes.data, dtype, array.ndim, Axes(*array.shape), Axes(*strides))


def call(backend, op, args):
    ctx = ctypes.c_void_p()
    options = Options(backend=backend.encode())
    failed = lib.moe_context_create(ctypes.byref(options), ctypes.byref(ctx))
    failed = failed or op(ctx, ctypes.byref(args))
    message = lib.moe_last_error(ctx).decode()
    lib.moe_context_destroy(ctx)
    assert not failed, message


def dequantize(backend, format_name, data, k):
    out = np.empty((*data.shape[:-1], k), np.float32)
    weight = Weight(FORMATS.index(format_name), tensor(data))
    call(backend, lib.moe_dequantize, DequantizeArgs(weight, tensor(out)))
    return out


def quantize(backend, format_name, source, row_bytes):
    data = np.empty((*source.shape[:-1], row_bytes), np.uint8)
    weight = Weight(FORMATS.index(format_name), tensor(data))
    call(backend, lib.moe_quantize, QuantizeArgs(source=tensor(source), weight=weight))
    return data
