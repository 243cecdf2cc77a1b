"""Which library an array belongs to."""

import sys

import numpy as np

from . import Library, _numpy

_libraries: dict[type, Library] = {}


def library_of(value: object) -> Library | None:
    """None for what is neither a NumPy array nor a PyTorch tensor."""
    kind = type(value)
    if kind not in _libraries:
        # Whoever holds a tensor has imported PyTorch already.
        if issubclass(kind, getattr(sys.modules.get("torch"), "Tensor", ())):
            from . import _torch

            _libraries[kind] = _torch
        elif issubclass(kind, np.ndarray):
            _libraries[kind] = _numpy
    return _libraries.get(kind)
