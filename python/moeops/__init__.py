"""Mixture-of-Experts inference on the CPU, on NumPy arrays and PyTorch tensors.

Every op reads its inputs where they lie, releases the GIL, and returns new arrays of the same
library as its first array. T is the number of tokens, k the experts per token, E the number of
experts, H the hidden size and I the intermediate size.
"""

from . import _sharing
from ._attention import attention, causal_conv, delta_rule
from ._context import backends, get_backend, get_num_threads, set_backend, set_num_threads
from ._dispatch import (
    assign_pos,
    expert_count,
    limit_capacity,
    route,
    token_permute,
    token_unpermute,
)
from ._elementwise import convert, masked_scatter
from ._errors import MoeError
from ._experts import Bank, Experts
from ._ffn import expert_ffn, layer, project, project_each, wint2_expert_ffn
from ._ggml import ggml_weight
from ._kv_cache import kv_rmsnorm_rope_cache
from ._native import VERSION as _VERSION
from ._quantize import dequantize, quantize
from ._scratch import layer_scratch_bytes, release_scratch, reserve_scratch, scratch_bytes
from ._weights import Weight, pack, unpack

_sharing.register()

__version__ = _VERSION

__all__ = [
    "Bank",
    "Experts",
    "MoeError",
    "Weight",
    "assign_pos",
    "attention",
    "backends",
    "causal_conv",
    "convert",
    "delta_rule",
    "dequantize",
    "expert_count",
    "expert_ffn",
    "get_backend",
    "get_num_threads",
    "ggml_weight",
    "kv_rmsnorm_rope_cache",
    "layer",
    "layer_scratch_bytes",
    "limit_capacity",
    "masked_scatter",
    "pack",
    "project",
    "project_each",
    "quantize",
    "release_scratch",
    "reserve_scratch",
    "route",
    "scratch_bytes",
    "set_backend",
    "set_num_threads",
    "token_permute",
    "token_unpermute",
    "unpack",
    "wint2_expert_ffn",
]
