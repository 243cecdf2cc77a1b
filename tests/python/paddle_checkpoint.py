"""Writes a small ERNIE-4.5 in the layout of ERNIE-4.5-300B-A47B-2Bits-Paddle."""

import moeops
import torch
from checkpoint_layouts import write
from tiny_models import make_model


def make_ernie():
    sizes = {"num_hidden_layers": 3, "num_attention_heads": 4, "hidden_size": 128}
    layers = {"moe_layer_start_index": 1, "moe_num_shared_experts": 0, "tie_word_embeddings": False}
    model = make_model("ernie4_5_moe", "eager", initializer_range=0.1, **sizes, **layers)
    for parameter in model.parameters():
        parameter.data = (parameter.data + torch.randn_like(parameter) / 20).bfloat16().float()
    return model


def paddle_layout(levels, bits):
    """Paddle's bytes for the integers [N, K], less the scale."""
    n, k = levels.shape
    if bits == 8:
        o, i = torch.arange(n)[:, None], torch.arange(k)
        at = ((o // 2 * (k // 64) + i // 64) * 2 + o % 2) * 64 + i % 64 // 16 * 16
        data = torch.empty(n * k, dtype=torch.uint8)
        data[at + i % 8 * 2 + i // 8 % 2] = (levels + 128).to(torch.uint8)
        return data.view(n, k).view(torch.int8)
    # Each hexadecimal digit of the nibbles' own addresses, decoded, says where a weight lies.
    at, addresses = torch.zeros(n, k, dtype=torch.long), torch.arange(n * k)
    for shift in range(0, (n * k).bit_length(), 4):
        probe = moeops.Weight("wint4", _pairs(addresses >> shift & 15, k), None, torch.ones(n))
        at += (moeops.dequantize(probe) + 8).long() << shift
    nibbles = torch.empty(n * k, dtype=torch.long)
    nibbles[at] = levels.long() + 8
    return _pairs(nibbles, k).view(torch.int8)


def _pairs(nibbles, k):
    return (nibbles[::2] | nibbles[1::2] << 4).to(torch.uint8).view(-1, k)


def _as_paddle(tensor):
    return tensor.bfloat16().view(torch.uint16)


def _integers(matrix, bits, arrange):
    """Every row reaches the largest level, so any quantizer finds these scales."""
    most = 2 ** (bits - 1) - 1
    scales = matrix.abs().amax(1, keepdim=True) / most
    levels, scales = (matrix / scales).round(), scales.bfloat16().float()
    matrix[:] = levels * scales
    return {"quant_weight": arrange(levels, bits), "weight_scale": _as_paddle(scales[:, 0])}


def _wint2(matrix):
    weight = moeops.quantize(matrix, "wint2")
    matrix[:] = moeops.dequantize(weight)
    names = {"data": "quant_weight", "local_scale": "weight_scale", "super_scale": "super_scales"}
    return {names.get(key, key): array for key, array in weight.arrays.items()}


@torch.no_grad()
def write_paddle(folder, model, arrange=paddle_layout, last_wint4=1):
    """Rounds the model's weights to what the checkpoint holds."""
    tensors = {
        "ernie.embed_tokens.weight": _as_paddle(model.model.embed_tokens.weight),
        "ernie.norm.weight": _as_paddle(model.model.norm.weight),
        "lm_head.weight": _as_paddle(model.lm_head.weight.T),
    }
    for index, layer in enumerate(model.model.layers):
        attention, mlp = layer.self_attn, layer.mlp
        fused = {"self_attn.qkv_proj": [attention.q_proj, attention.k_proj, attention.v_proj]}
        fused["self_attn.o_proj"] = [attention.o_proj]
        own = {
            norm: {"weight": _as_paddle(getattr(layer, norm).weight)}
            for norm in ("input_layernorm", "post_attention_layernorm")
        }
        if index == 0:
            fused["mlp.up_gate_proj"] = [mlp.gate_proj, mlp.up_proj]
            fused["mlp.down_proj"] = [mlp.down_proj]
        else:
            own["mlp.gate"] = {"weight": mlp.gate.weight.T}
            own["mlp.moe_statics"] = dict(mlp.gate.moe_statics.state_dict())
            stacks = {"up_gate": mlp.experts.gate_up_proj, "down": mlp.experts.down_proj}
            for name, stack in stacks.items():
                for e, matrix in enumerate(stack):
                    parts = _integers(matrix, 4, arrange) if index == 1 else _wint2(matrix)
                    own[f"mlp.experts.{e}.{name}_proj"] = parts
        for name, linears in fused.items():
            whole = torch.cat([linear.weight for linear in linears])
            own[name] = _integers(whole, 8, arrange)
            rows = whole.split([linear.out_features for linear in linears])
            for linear, values in zip(linears, rows, strict=True):
                linear.weight[:] = values
        for name, parts in own.items():
            tensors |= {f"ernie.layers.{index}.{name}.{key}": t for key, t in parts.items()}
    ranges = {
        "moe_w4_quant_config": {"quant_start_layer": 0, "quant_end_layer": last_wint4},
        "moe_w2_quant_config": {"quant_start_layer": last_wint4 + 1, "quant_end_layer": 2},
    }
    kinds = {"quantization": "wint2", "dense_quant_type": "wint8", "moe_quant_type": "w4w2"}
    config = model.config.to_dict() | {"is_quantized": True, "dtype": "bfloat16"}
    del config["moe_num_shared_experts"], config["tie_word_embeddings"]
    return write(folder, tensors, config, kinds | {"moe_quant_config": ranges}, shards=2)
