"""moe_attention for transformers' AttentionInterface."""

import inspect
import re
import sys
from typing import Any

import torch
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

from moeops._arrays import _torch
from moeops._call import Call

from .._modules import IMPLEMENTATION
from .linear import FLOATS, is_followed, is_traced

_MOST_HEAD = 1024


def register() -> None:
    AttentionInterface.register(IMPLEMENTATION, attention_forward)
    AttentionMaskInterface.register(IMPLEMENTATION, _mask)


def choose_for(model: Any) -> None:
    """For the language model, unless it is sparse, or its code tests the implementation's name."""
    source = inspect.getsource(sys.modules[type(model).__module__])
    generic = not re.search(r"_attn_implementation (==|!=|in|not in) |\b(block_)?indices=", source)
    if generic and model._supports_attention_backend:
        model.config.get_text_config(decoder=True)._attn_implementation_internal = IMPLEMENTATION


def _additive(mask: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    if mask.dtype != torch.bool:
        return mask
    return torch.where(mask, mask.new_zeros((), dtype=dtype), -torch.inf)


def _mask(*args: Any, dtype: torch.dtype = torch.float32, **kwargs: Any) -> torch.Tensor | None:
    """None where attention is plainly causal."""
    mask = sdpa_mask(*args, **kwargs)
    return None if mask is None else _additive(mask, dtype)


def attention_forward(
    module: torch.nn.Module,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: torch.Tensor | None,
    dropout: float = 0,
    scaling: float | None = None,
    is_causal: bool | None = None,
    **kwargs: Any,
) -> tuple[torch.Tensor, torch.Tensor | None]:
    """The first three are [B, heads, tokens, size]."""
    if kwargs.get("indices") is not None or kwargs.get("block_indices") is not None:
        raise NotImplementedError("moeops has no sparse attention: choose another implementation")
    mask, sinks, softcap = attention_mask, kwargs.get("s_aux"), kwargs.get("softcap")
    causal = getattr(module, "is_causal", True) if is_causal is None else is_causal
    causal = bool(causal) and mask is None
    if causal and query.shape[2] > 1:  # as in SDPA: any further keys are an empty static cache
        key, value = key[:, :, : query.shape[2]], value[:, :, : query.shape[2]]
    if (
        query.is_cpu
        and query.dtype in FLOATS
        and max(query.shape[3], value.shape[3]) <= _MOST_HEAD
        and (mask is None or mask.shape[1] == 1)
        and not (dropout or kwargs.get("output_attentions") or scaling == 0)
        and kwargs.get("position_bias") is None
        and not is_followed(query, key, value, mask, sinks)
    ):
        settings = causal, scaling or 0, softcap or 0, getattr(module, "moeops_precision", "fast")
        return (_op if is_traced() else _run)(query, key, value, mask, sinks, *settings), None
    if sinks is None and not softcap and not kwargs.get("output_attentions"):
        return sdpa_attention_forward(
            module, query, key, value, mask, dropout, scaling, causal, **kwargs
        )
    if causal and query.shape[2] > 1:
        mask = query.new_full((1, 1, query.shape[2], key.shape[2]), -torch.inf).triu(1)
    if mask is not None:  # A row of nothing but -inf would give NaN.
        mask = _additive(mask, query.dtype).clamp(min=torch.finfo(query.dtype).min)
    eager = sys.modules[type(module).__module__].eager_attention_forward
    return eager(module, query, key, value, mask, dropout=dropout, scaling=scaling, **kwargs)  # type: ignore[no-any-return]


def _run(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    mask: torch.Tensor | None,
    sinks: torch.Tensor | None,
    causal: bool,
    scale: float,
    softcap: float,
    precision: str,
) -> torch.Tensor:
    batch, heads, tokens, size = query.shape
    if mask is not None:
        mask = _additive(mask[:, 0, :, : key.shape[2]], query.dtype)
        mask = mask.expand(batch, tokens, -1).reshape(batch * tokens, -1)
    queries = query.transpose(1, 2).contiguous()
    out = query.new_empty(batch, tokens, heads, value.shape[3])
    call = Call("moe_attention")
    call.optional(
        k=key, v=value, mask=mask, sinks=None if sinks is None else sinks.detach().float()
    )
    address, dtype, *_ = _torch.view(queries)
    for name, at, width in (("q", address, size), ("out", out.data_ptr(), out.shape[3])):
        call.fields[name] = (
            at,
            dtype,
            (batch * tokens, heads, width),
            (heads * width, width, 1),
            None,
        )
    call.run(causal=causal, scale=scale, softcap=softcap, precision=precision)
    return out


_op = torch.library.custom_op("moeops::attention", _run, mutates_args=())
_op.register_fake(lambda q, k, v, *_: q.new_empty((q.shape[0], q.shape[2], q.shape[1], v.shape[3])))
