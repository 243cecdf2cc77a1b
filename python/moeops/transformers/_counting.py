"""Makes transformers' sizes of a model count the weights that are not parameters."""

import functools
import math
from typing import Any

from transformers import PreTrainedModel

from ._matrices import matrices_of
from ._quantized import QuantizedWeights


def _experts(model: Any) -> list[Any]:
    children = (child for child in model.modules() if isinstance(child, QuantizedWeights))
    return [weight for child in children for weight in child.weights.values()]


def register() -> None:
    footprint: Any = PreTrainedModel.get_memory_footprint
    count = PreTrainedModel.num_parameters

    @functools.wraps(footprint)
    def get_memory_footprint(self: Any, return_buffers: bool = True) -> int:
        stored = sum(weight.nbytes for weight in (*_experts(self), *matrices_of(self)))
        return int(footprint(self, return_buffers) + stored)

    @functools.wraps(count)
    def num_parameters(
        self: Any, only_trainable: bool = False, exclude_embeddings: bool = False
    ) -> int:
        experts = _experts(self)
        stored = [*experts, *(weight.bias for weight in experts if weight.bias is not None)]
        stored += [m for m in matrices_of(self) if m.rows is None or not exclude_embeddings]
        frozen = 0 if only_trainable else sum(math.prod(each.shape) for each in stored)
        return count(self, only_trainable, exclude_embeddings) + frozen

    PreTrainedModel.get_memory_footprint = get_memory_footprint  # type: ignore[method-assign]
    PreTrainedModel.num_parameters = num_parameters  # type: ignore[method-assign]
