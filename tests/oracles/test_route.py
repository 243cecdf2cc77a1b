"""`route` against the router classes of transformers, set up as docs/ops.md says."""

import functools
import importlib

import moeops
import pytest
import torch
from transformers import AutoConfig

TOKENS = 96


def mixtral(config, router):
    return {"normalize": True}


def qwen3(config, router):
    return {"normalize": config.norm_topk_prob}


def deepseek_v2(config, router):
    groups = {"groups": config.n_group, "top_groups": config.topk_group, "group_top": 1}
    grouped = config.topk_method == "group_limited_greedy"
    return {"scale": config.routed_scaling_factor, **(groups if grouped else {})}


def deepseek_v3(config, router):
    return {
        "score": "sigmoid",
        "bias": router.e_score_correction_bias,
        "groups": config.n_group,
        "top_groups": config.topk_group,
        "group_top": 2,
        "normalize": config.norm_topk_prob,
        "scale": config.routed_scaling_factor,
    }


def deepseek_v4(config, router):
    bias, scale = router.e_score_correction_bias, config.routed_scaling_factor
    return {"score": config.scoring_func, "bias": bias, "normalize": True, "scale": scale}


def ernie(config, router):
    return {"bias": router.moe_statics.e_score_correction_bias, "normalize": True}


# By model type: the router class, our arguments, and whether it lists the best expert first.
FAMILIES = {
    "mixtral": ("MixtralTopKRouter", mixtral, True),
    "granitemoe": ("GraniteMoeTopKRouter", mixtral, True),
    "gpt_oss": ("GptOssTopKRouter", mixtral, True),
    "qwen3_moe": ("Qwen3MoeTopKRouter", qwen3, True),
    "olmoe": ("OlmoeTopKRouter", qwen3, True),
    "deepseek_v2": ("DeepseekV2TopkRouter", deepseek_v2, False),
    "deepseek_v3": ("DeepseekV3TopkRouter", deepseek_v3, False),
    "deepseek_v4": ("DeepseekV4TopKRouter", deepseek_v4, False),
    "glm4_moe": ("Glm4MoeTopkRouter", deepseek_v3, False),
    "ernie4_5_moe": ("Ernie4_5_MoeTopKRouter", ernie, True),
}

# A model type, its number of experts and of choices, and what differs from its default config.
CASES = {
    "Mixtral": ("mixtral", 8, 2, {}),
    "GraniteMoE": ("granitemoe", 40, 8, {}),
    "GPT-OSS": ("gpt_oss", 32, 4, {}),
    "Qwen3-MoE": ("qwen3_moe", 128, 8, {"norm_topk_prob": True}),
    "Qwen3-MoE, raw": ("qwen3_moe", 60, 4, {"norm_topk_prob": False}),
    "OLMoE": ("olmoe", 64, 8, {"norm_topk_prob": True}),
    "OLMoE, raw": ("olmoe", 64, 8, {"norm_topk_prob": False}),
    "DeepSeek-V2": (
        "deepseek_v2",
        160,
        6,
        {
            "topk_method": "group_limited_greedy",
            "n_group": 8,
            "topk_group": 3,
            "routed_scaling_factor": 16.0,
        },
    ),
    "DeepSeek-V2, greedy": ("deepseek_v2", 64, 6, {"topk_method": "greedy"}),
    "DeepSeek-V3": ("deepseek_v3", 256, 8, {"n_group": 8, "topk_group": 4}),
    "DeepSeek-V3, raw": ("deepseek_v3", 35, 5, {"n_group": 7, "norm_topk_prob": False}),
    "DeepSeek-V4": ("deepseek_v4", 256, 6, {}),
    "GLM-4 MoE": ("glm4_moe", 128, 8, {"n_group": 1, "topk_group": 1}),
    "GLM-4 MoE, groups": ("glm4_moe", 48, 6, {"n_group": 4, "topk_group": 2}),
    "ERNIE-4.5": ("ernie4_5_moe", 64, 6, {}),
}


def make_router(model_type, experts, k, changes):
    """Its projection is the identity, so that an input moves one logit. Biases are random."""
    sizes = {"hidden_size": experts, "num_attention_heads": 1, "num_experts_per_tok": k}
    config = AutoConfig.for_model(model_type, **sizes, **changes)
    config.num_experts = config.num_local_experts = experts
    module = importlib.import_module(f"transformers.models.{model_type}.modeling_{model_type}")
    router = getattr(module, FAMILIES[model_type][0])(config).requires_grad_(False)
    for tensor in router.state_dict().values():
        tensor.normal_(0, 0.1)
    router.weight.copy_(torch.eye(experts))
    return config, router


def without_near_ties(choose, hidden):
    """The tokens whose choice stays the same when any one logit moves by 1e-3, up or down.

    That is far more than rounding moves it, so every right router makes the same choice for them.
    """
    steps = 1e-3 * torch.eye(hidden.shape[1])
    steps = torch.cat([steps, -steps])
    return torch.stack([row for row in hidden if (choose(row + steps) == choose(row[None])).all()])


def by_id(ids, weights):
    ids, order = ids.sort()
    return ids, weights.gather(1, order)


@functools.cache
def routed(case):
    """Our arguments, whether the order counts, and the router's logits, weights and ids."""
    torch.manual_seed(1)
    model_type, experts, k, changes = CASES[case]
    _, arguments, ordered = FAMILIES[model_type]
    config, router = make_router(model_type, experts, k, changes)

    def choose(hidden):
        ids = router(hidden)[2]
        return ids if ordered else ids.sort().values

    hidden = without_near_ties(choose, 1.5 * torch.randn(TOKENS, experts))
    assert len(hidden) > 0.8 * TOKENS
    return {"top_k": k, **arguments(config, router)}, ordered, router(hidden)


@pytest.mark.parametrize("case", CASES)
def test_chooses_the_same_experts_and_weights(case):
    arguments, ordered, (logits, wanted_weights, wanted_ids) = routed(case)
    ids, weights = moeops.route(logits, **arguments)
    if not ordered:
        ids, weights = by_id(ids, weights)
        wanted_ids, wanted_weights = by_id(wanted_ids, wanted_weights)
    assert ids.tolist() == wanted_ids.tolist()
    torch.testing.assert_close(weights, wanted_weights, rtol=2e-6, atol=0)
