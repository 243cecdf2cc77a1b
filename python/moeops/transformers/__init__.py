"""A backend for the experts of Hugging Face transformers: see docs/transformers.md.

Importing this module makes "moeops" an `experts_implementation` and an `attn_implementation`.
"""

from transformers.integrations.moe import ExpertsInterface

from . import _counting, _quantized
from ._bypass import BypassWarning
from ._mapped import CheckpointError
from ._modules import IMPLEMENTATION
from ._views import deinterleaved, transposed
from .load.checkpoint import Checkpoint
from .load.experts_file import load_experts, save_experts
from .load.model import load_model
from .quantize.experts import dequantize_experts, quantize_experts
from .quantize.importance import gather_importance
from .run import attention, selection
from .run.forward import experts_forward, set_precision

__all__ = [
    "BypassWarning",
    "Checkpoint",
    "CheckpointError",
    "deinterleaved",
    "dequantize_experts",
    "gather_importance",
    "load_experts",
    "load_model",
    "quantize_experts",
    "save_experts",
    "set_precision",
    "transposed",
]

ExpertsInterface.register(IMPLEMENTATION, experts_forward)
attention.register()
selection.register()
_counting.register()
_quantized.guard_saving()
