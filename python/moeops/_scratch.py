"""The scratch memory that each thread keeps between its calls."""

import sys

from . import _context, _native
from ._call import Call
from ._experts import Experts, description_of


def scratch_bytes() -> int:
    """What this thread holds now."""
    return _native.scratch_bytes(_context.current().handle)


def reserve_scratch(nbytes: int) -> None:
    """Takes so much now, so that this thread's calls allocate nothing unless they need more."""
    nbytes = Call("moe_context_reserve").length("nbytes", nbytes, 0, sys.maxsize)
    _native.reserve(_context.current().handle, nbytes)


def release_scratch() -> None:
    """Gives back all that this thread holds."""
    _native.trim(_context.current().handle)


def layer_scratch_bytes(experts: Experts, tokens: int, top_k: int) -> int:
    """What `layer` needs at most, for up to so many tokens, on the present number of threads."""
    call = Call("moe_layer_scratch_bytes")
    tokens = call.length("tokens", tokens, 0, _native.MAX_SLOTS)
    top_k = call.length("top_k", top_k, 0, _native.MAX_SLOTS)
    handle = description_of(call, experts).handle
    return _native.layer_scratch_bytes(_context.current().handle, handle, tokens, top_k)
