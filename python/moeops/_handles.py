"""Lets a compiled graph, which carries only tensors, refer to a Python object."""

import itertools
import random
import sys
import weakref
from collections.abc import Callable
from typing import Any

# From a random start, so that a graph from another process finds nothing, not the wrong thing.
_numbers = itertools.count(random.SystemRandom().getrandbits(62))
_handles: "weakref.WeakValueDictionary[int, Handle]" = weakref.WeakValueDictionary()
_wrap: Callable[[int], Any] = int


class Handle:
    """Once PyTorch is in use, `number` is a tensor: an input of a graph that serves any owner."""

    def __init__(self, owner: object) -> None:
        number = next(_numbers)
        self.owner = weakref.ref(owner)
        # If the owner is made in a compiled function, tracing would cut the number to 32 bits.
        disable = getattr(sys.modules.get("torch._dynamo"), "disable", None)
        self.number = (disable(_wrap) if disable and _wrap is not int else _wrap)(number)
        _handles[number] = self

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy of the owner gets a number of its own."""
        return Handle, (self.owner(),)


def wrap_numbers(wrap: Callable[[int], Any]) -> None:
    """Applies to every handle, whether it was made already or is yet to be."""
    global _wrap
    _wrap = wrap
    for number, handle in list(_handles.items()):
        handle.number = wrap(number)


def owner_of(number: Any) -> Any:
    handle = _handles.get(int(number))
    if handle is None or (owner := handle.owner()) is None:
        raise RuntimeError("the experts that this graph was traced with are not in this process")
    return owner
