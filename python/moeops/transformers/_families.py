"""Gives an ordinary experts module to the families that do not use transformers' ExpertsInterface.

A block is converted in place, so it keeps its name, router and hooks. Its experts are then
`BLOCK.experts`, whose parameters come from these tensors of the checkpoint:

Llama 4, where BLOCK is `feed_forward` and `is_transposed` is set
    gate_up_proj [E, H, 2I]   BLOCK.experts.gate_up_proj
    down_proj    [E, I, H]    BLOCK.experts.down_proj
DBRX, where BLOCK is `ffn`, and w1, v1 and w2 are each [E * I, H], one expert's rows after another's
    gate_up_proj [E, 2I, H]   each expert's rows of BLOCK.experts.mlp.w1, then of ...mlp.v1
    down_proj    [E, H, I]    each expert's rows of BLOCK.experts.mlp.w2, transposed
JetMoE, where BLOCK is `mlp`. BLOCK.bias and the attention's experts stay with PyTorch.
    gate_up_proj [E, 2I, H]   BLOCK.input_linear.weight
    down_proj    [E, H, I]    BLOCK.output_linear.weight

The gate half comes first, and there are no biases.
"""

from collections.abc import Iterator
from typing import Any

import torch
from torch.nn import Parameter
from transformers import PreTrainedConfig
from transformers.integrations.moe import use_experts_implementation
from transformers.models.dbrx.modeling_dbrx import DbrxFFN
from transformers.models.jetmoe.modeling_jetmoe import JetMoeMoE
from transformers.models.llama4.modeling_llama4 import Llama4TextMoe

IMPLEMENTATION = "moeops"


@use_experts_implementation
class AdaptedExperts(torch.nn.Module):
    """It has no forward of its own, and so does not follow the model's choice of implementation."""

    def __init__(self, config: PreTrainedConfig, gate_up: Parameter, down: Parameter) -> None:
        super().__init__()
        self.gate_up_proj, self.down_proj = gate_up, down
        self.num_experts = len(down)


def _experts(gate_up: Parameter, down: Parameter, act_fn: Any, **flags: bool) -> AdaptedExperts:
    config = PreTrainedConfig()
    config._experts_implementation = IMPLEMENTATION
    experts = AdaptedExperts(config, gate_up, down)
    experts.act_fn = act_fn
    vars(experts).update(flags)
    return experts


class Block:
    """`stock` holds the children that were replaced, without weights and out of PyTorch's sight."""

    stock: tuple[Any, ...]
    experts: Any

    @staticmethod
    def convert(block: Any) -> None:
        """Moves the weights of a stock block into `experts`."""
        raise NotImplementedError

    def revert(self) -> None:
        """Moves them back."""
        raise NotImplementedError


class Llama4Block(Block, Llama4TextMoe):
    @staticmethod
    def convert(block: Any) -> None:
        old = block.experts
        block.experts = _experts(
            old.gate_up_proj, old.down_proj, old.act_fn, is_transposed=True, weighs_inputs=True
        )
        block.stock = (old,)
        old.gate_up_proj = old.down_proj = None

    def revert(self) -> None:
        (old,) = self.stock
        old.gate_up_proj, old.down_proj = self.experts.gate_up_proj, self.experts.down_proj
        self.experts = old

    def forward(self, hidden_states: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        x = hidden_states.reshape(-1, self.hidden_dim)
        scores, logits = self.router(x)
        ids = logits.topk(self.router.top_k, dim=1).indices
        return self.shared_expert(x) + self.experts(x, ids, scores.gather(1, ids)), logits


class DbrxBlock(Block, DbrxFFN):
    @staticmethod
    def convert(block: Any) -> None:
        old = block.experts
        originals = old.mlp.w1, old.mlp.v1, old.mlp.w2
        with torch.inference_mode(old.mlp.w2.is_inference()):
            gate, up, down = (p.detach().unflatten(0, (old.num_experts, -1)) for p in originals)
            both = torch.cat([gate, up], dim=1)
            new = (Parameter(tensor, old.mlp.w2.requires_grad) for tensor in (both, down.mT))
            block.experts = _experts(next(new), next(new), old.mlp.activation_fn)
            block.stock = (old,)
            # Their memory goes, but the objects stay, since an optimizer may refer to them.
            for parameter in originals:
                parameter.data = parameter.new_empty(0)

    def revert(self) -> None:
        (old,) = self.stock
        gate_up, down = self.experts.gate_up_proj, self.experts.down_proj
        with torch.inference_mode(down.is_inference()):
            parts = *gate_up.detach().chunk(2, dim=1), down.detach().mT
            for name, part in zip(("w1", "v1", "w2"), parts, strict=True):
                parameter, data = getattr(old.mlp, name), part.contiguous().flatten(0, 1)
                if (parameter.device, parameter.is_inference()) == (
                    down.device,
                    down.is_inference(),
                ):
                    parameter.data = data
                else:
                    setattr(old.mlp, name, Parameter(data, down.requires_grad))
        self.experts = old

    def forward(self, hidden_states: torch.Tensor) -> torch.Tensor:
        logits = self.router(hidden_states)
        weights, ids = self.route_tokens_to_experts(logits)  # type: ignore[no-untyped-call]
        out: torch.Tensor = self.experts(hidden_states.flatten(0, -2), ids, weights)
        return out.view_as(hidden_states)


class JetMoeBlock(Block, JetMoeMoE):
    @staticmethod
    def convert(block: Any) -> None:
        first, second = block.stock = block.input_linear, block.output_linear
        block.experts = _experts(first.weight, second.weight, block.activation)
        # None keeps their places in the order of the parameters.
        block.input_linear = block.output_linear = first.weight = second.weight = None

    def revert(self) -> None:
        first, second = self.input_linear, self.output_linear = self.stock
        first.weight, second.weight = self.experts.gate_up_proj, self.experts.down_proj
        del self.experts

    def forward(self, layer_input: torch.Tensor) -> torch.Tensor:
        x = layer_input.flatten(0, -2)
        top, ids = self.router(x)[-1].topk(self.router.top_k, dim=1)
        out: torch.Tensor = self.experts(x, ids, top.softmax(dim=1).type_as(x))
        return out.view_as(layer_input) + self.bias


BLOCKS: dict[type, type[Block]] = {
    Llama4TextMoe: Llama4Block,
    DbrxFFN: DbrxBlock,
    JetMoeMoE: JetMoeBlock,
}


def stock_blocks(model: torch.nn.Module) -> list[Any]:
    """Those that `adapt` takes."""
    return [module for module in model.modules() if type(module) in BLOCKS]


def owners(block: Any) -> Iterator[torch.nn.Module]:
    """The modules of a stock block that `adapt` replaces."""
    for name, child in block.named_children():
        if name in ("experts", "input_linear", "output_linear"):
            yield from child.modules()


def adapt(block: Any) -> None:
    kind = BLOCKS[type(block)]
    kind.convert(block)
    block.experts.train(block.training)
    block.__class__ = kind


def restore(block: Any) -> None:
    """Undoes `adapt`, unless the experts are quantized."""
    if not isinstance(block, Block) or not hasattr(block.experts, "down_proj"):
        return
    block.revert()
    for child in vars(block).pop("stock"):
        child.train(vars(block)["training"])
    block.__class__ = type(block).__bases__[1]
