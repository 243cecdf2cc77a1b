"""A backend for the experts of Hugging Face transformers: see docs/transformers.md.

Importing this module makes `experts_implementation="moeops"` available.
"""

from transformers.integrations.moe import ExpertsInterface

from . import _choice, _quantized
from ._bypass import BypassWarning
from ._calibrate import gather_importance
from ._files import load_experts, save_experts
from ._forward import experts_forward, set_precision
from ._load import load_model
from ._mapped import CheckpointError
from ._modules import IMPLEMENTATION
from ._quantize import dequantize_experts, quantize_experts

__all__ = [
    "BypassWarning",
    "CheckpointError",
    "dequantize_experts",
    "gather_importance",
    "load_experts",
    "load_model",
    "quantize_experts",
    "save_experts",
    "set_precision",
]

ExpertsInterface.register(IMPLEMENTATION, experts_forward)
_choice.register()
_quantized.guard_saving()
