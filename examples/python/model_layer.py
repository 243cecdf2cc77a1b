"""Runs one layer's experts from a model's files, and prints their size, error and speed.

Tokens are Gaussian and routed at random. The floats of a safetensors model are quantized to WINT2.
"""

import argparse
import dataclasses
import math
import re
import statistics
import time
from typing import Any

import moeops
import torch
from moeops import Bank, Experts, Weight
from moeops.transformers import Checkpoint, CheckpointError, deinterleaved, transposed

# The fields of a Bank, by what models call them. Granite's are stacks with no "experts" before.
WORDS = {
    "gate": "gate_proj|ffn_gate_exps|w1",
    "up": "up_proj|gate_and_up_projs|ffn_up_exps|w3|v1|fc3|wi",
    "gate_up": "gate_up_proj|ffn_gate_up_exps|w13|input_linear|fc1",
    "down": "down_projs?|ffn_down_exps|w2|output_linear|fc2|wo",
}
NAME = re.compile(
    r"(?P<module>(?:.*?\.)??(?P<layer>\d+)\.(?:.*?\.)??)(?:(?:expert_)?(?P<expert>\d+)\.)?"
    + f"(?:{'|'.join(f'(?P<{field}>{words})' for field, words in WORDS.items())})(?P<rest>[._].*)?"
)
ROUTED = re.compile(
    r"experts\.|expert_\d|_exps\.|put_linear|\.(moe|switch_mlp)\.|feed_forward\.\w+$"
)
TOP_K = (
    "num_experts_per_tok num_experts_per_token experts_per_token top_k_experts moe_top_k moe_topk "
    "moe_k num_selected_experts expert_used_count"
)
EXPERTS = "n_routed_experts num_local_experts num_experts moe_num_experts expert_count"
ACT = "mlp_hidden_act hidden_activation hidden_act ffn_act_fn activation_function dense_act_fn"
GATED = {"silu": "swiglu", "swish": "swiglu", "relu": "reglu"}
GATED |= {"gelu_new": "geglu", "gelu_pytorch_tanh": "geglu"}
# A GGUF file does not name its activation: that goes with the architecture. The rest use SiLU.
GGUF_ACT = {"gemma4": "gelu_new", "grok": "gelu_new", "smallthinker": "relu"}
GGUF_ACT |= dict.fromkeys(("inkling2", "inkling2_loop", "kimi-k3", "kimi-k31"), "SiTU")
GGUF_ACT["nomic-bert-moe"] = "gelu"
Banks = list[dict[str, Any]]


def show(label: str, text: str) -> None:
    print(f"{label:<14}{text}", flush=True)


def find_layer(model: Checkpoint, wanted: int | None) -> list[re.Match[str]]:
    """The names in that layer or the first, of the language model before any other tower."""
    names = [
        n for n in model.names if ROUTED.search(n) and not re.search("share|attention|attn", n)
    ]
    found = [m for m in map(NAME.fullmatch, names) if m and wanted in (None, int(m["layer"]))]
    if not found:
        raise CheckpointError(f"found no experts{'' if wanted is None else f' in layer {wanted}'}")
    others = re.compile("mtp|vision|visual|audio|talker")
    first = min(found, key=lambda m: (bool(others.search(m[0])), int(m["layer"]), m["module"]))
    return [m for m in found if m["module"] == first["module"]]


def fit(bank: dict[str, Any], flat: int, transpose: bool, alternate: bool) -> dict[str, Any]:
    """Gives views of the weights that are flat, transposed or interleaved."""
    if "gate_up" in bank and "up" in bank:  # fc1 beside fc3
        bank["gate"] = bank.pop("gate_up")
    first, down = bank.get("gate_up", bank.get("up")), bank.get("down")
    if first is None or down is None:
        raise CheckpointError(f"an expert has only {' and '.join(bank)}: is a shard missing?")
    if flat:  # DBRX
        bank = {f: Weight("dense", w.data.unflatten(0, (flat, -1))) for f, w in bank.items()}
        return bank | {"down": transposed(bank["down"])}
    n, k = first.shape[-2:]
    if "gate_up" in bank and down.shape[-2:] == (k, n):  # fc1 without a gate
        bank["up"] = bank.pop("gate_up")
    elif (down.shape[-2:] == (k / 2, n)) if "gate_up" in bank else transpose:
        bank = {field: transposed(weight) for field, weight in bank.items()}
    if alternate and "gate_up" in bank:
        bank["gate"], bank["up"] = deinterleaved(bank.pop("gate_up"))
    return bank


def count_experts(model: Checkpoint, module: str, layer: int) -> int | None:
    """By the config, or else by the router's rows."""
    block = re.escape(module.partition("experts.")[0])
    routers = [n for n in model.names if re.fullmatch(rf"{block}(gate|router)(\.\w+)?\.weight", n)]
    count: int | None = model.setting(EXPERTS, layer)
    return count or next((w.shape[0] for w in model.weights(routers[:1]).values()), None)


def read_banks(model: Checkpoint, names: list[re.Match[str]], layer: int) -> Banks:
    banks: dict[int, dict[str, Any]] = {}
    scales: dict[str, Any] = {}
    for name, weight in model.weights(m[0] for m in names).items():
        found: Any = NAME.fullmatch(name)
        field = next(field for field in WORDS if found[field])
        if found["rest"] == ".scale":  # GGUF's, for each expert
            scales |= {f"{half}_scale": weight.data[0] for half in field.split("_")}
        elif found["rest"] in (None, ".weight", "_weight"):
            banks.setdefault(int(found["expert"] or 0), {})[field] = weight
    module, words = names[0]["module"], " ".join(m[0] for m in names)
    count, stacked = count_experts(model, module, layer), not names[0]["expert"]
    if module.replace("experts.", "gate.weight_1") in model.names:  # ERNIE-VL: images come last
        count = model.setting(EXPERTS, layer) or len(banks) // 2
        banks = {expert: bank for expert, bank in banks.items() if expert < count}
    oss = model.family.startswith("gpt_oss") or (not model.family and "gate_up_proj_bias" in words)
    flat = (count or 0) if stacked and ".v1" in words else 0
    transpose = stacked and ("_projs" in words or module.endswith("feed_forward."))
    result = [
        fit(banks[e], flat, transpose, oss or ".w13" in words) | scales for e in sorted(banks)
    ]
    held = sum((1, *bank["down"].shape)[-3] for bank in result)
    if held != (count or held) or max(banks, default=0) >= len(banks):
        fault = f"layer {layer} has {held} experts, of {count or max(banks, default=0) + 1}"
        raise CheckpointError(f"{fault}: is a shard missing, or the config another model's?")
    return result


def activation_of(model: Checkpoint, bank: dict[str, Any], layer: int) -> dict[str, Any]:
    gated, family = bool(bank.keys() & {"gate", "gate_up"}), model.family.replace("-", "_")
    name = model.setting(ACT, layer) or GGUF_ACT.get(model.family, "silu" if gated else "relu2")
    name = name.get("name") if isinstance(name, dict) else name
    name = "soft-capped" if model.setting("mlp_gate_softcap mlp_up_softcap", layer) else name
    if name == "silu" and not gated:
        raise CheckpointError("the experts lack the gate that SiLU needs: is a shard missing?")
    if (kind := (GATED if gated else {"relu2": "relu2"}).get(str(name))) is None:
        fault = f"libmoeops lacks the model's activation, {name}{'' if gated else ' with no gate'}"
        raise CheckpointError(f"{fault}; to time it with another, give --activation")
    alpha, limit = model.setting("swiglu_alpha", layer), model.setting("swiglu_limit", layer)
    oss = family.startswith(("gpt_oss", "minimax_m3", "openai_privacy")) or alpha
    if oss or (not family and bank["down"].bias is not None):
        return {"activation": kind, "alpha": alpha or 1.702, "limit": limit or 7, "up_offset": 1}
    if late := model.setting("swiglu_limits expert_swiglu_limit_list swiglu_clamp_exp", layer):
        early = family.startswith(("deepseek4", "maple", "glm5", "hy_v4"))
        return {"activation": kind, "limit": late, "limit_after": not (model.is_gguf and early)}
    return {"activation": kind} | ({"limit": limit} if limit and kind == "swiglu" else {})


def weights_of(banks: Banks) -> list[Weight]:
    return [w for bank in banks for w in bank.values() if isinstance(w, Weight)]


def describe(banks: Banks) -> str:
    weights = weights_of(banks)
    size, count = sum(w.nbytes for w in weights), sum(math.prod(w.shape) for w in weights)
    formats = ", ".join(dict.fromkeys(w.format.upper() for w in weights))
    return f"{formats}: {size / 1e6:.2f} MB, {8 * size / count:.2f} bits a weight"


def to_wint2(weight: Weight) -> Weight:
    return dataclasses.replace(moeops.quantize(weight.data, "wint2"), bias=weight.bias)


def error(found: torch.Tensor, wanted: torch.Tensor) -> float:
    return float((found - wanted).double().norm() / (wanted.double().norm() or 1))


def draw(experts: Experts, top_k: int, tokens: int) -> tuple[Any, Any, Any]:
    routed = moeops.route(torch.randn(tokens, experts.num_experts), top_k, normalize=True)
    return torch.randn(tokens, experts.hidden_size), *routed


def milliseconds(experts: Experts, top_k: int, tokens: int) -> float:
    seconds = []
    for batch in [draw(experts, top_k, tokens) for _ in range(9 if tokens < 512 else 3)]:
        start = time.perf_counter()
        moeops.layer(experts, *batch)
        seconds.append(time.perf_counter() - start)
    return 1e3 * statistics.median(seconds)


def run(arguments: argparse.Namespace) -> None:
    model = Checkpoint(*arguments.paths)
    names = find_layer(model, arguments.layer)
    layer = int(names[0]["layer"])
    banks = read_banks(model, names, layer)
    settings: dict[str, Any] = {"activation": arguments.activation}
    settings = settings if arguments.activation else activation_of(model, banks[0], layer)
    stored = plain = Experts([Bank(**bank) for bank in banks], **settings)
    count, top_k = stored.num_experts, arguments.top_k or model.setting(TOP_K, layer)
    sizes = f"hidden size {stored.hidden_size}, width {banks[0]['down'].shape[-1]}"
    guess, top_k = (
        "" if top_k else " (a guess: set --top-k)",
        top_k or (8 if count >= 32 else min(2, count)),
    )
    if not isinstance(top_k, int) or not 1 <= top_k <= count:
        raise CheckpointError(f"top-k is {top_k}, but must be from 1 to the {count} experts")
    show(f"layer {layer}", f"{count} experts, {sizes}, top {top_k}{guess}")
    show("tensors", f"{names[0]['module']}*, without the router or any shared expert")
    show("activation", ", ".join(f"{key} {value}" for key, value in settings.items())[11:])
    show("backend", f"{moeops.get_backend()}, threads {moeops.get_num_threads()}")
    show("stored", describe(banks))

    torch.manual_seed(0)
    batch = draw(stored, top_k, 4)
    if not model.is_gguf and all(w.format == "dense" for w in weights_of(banks)):
        banks = [{field: to_wint2(weight) for field, weight in bank.items()} for bank in banks]
        plain = Experts([Bank(**bank) for bank in banks], **settings)
        loss = error(moeops.layer(plain, *batch), moeops.layer(stored, *batch))
        show("quantized", f"{describe(banks)}, with an output error of {loss:.3f}")
    packed, backend = Experts(plain.banks, pack=True, **settings), moeops.get_backend()
    moeops.set_backend("reference")
    wanted = moeops.layer(plain, *batch)
    moeops.set_backend(backend)
    if not wanted.isfinite().all():
        raise CheckpointError("the reference gives NaN or infinity, so the weights are damaged")
    for precision in ("fast", "exact"):
        errors = [
            error(moeops.layer(e, *batch, precision=precision), wanted) for e in (plain, packed)
        ]
        show(f"error, {precision}", "{:.1e} in place, {:.1e} packed".format(*errors))
    if not all(e <= 1e-4 for e in errors):
        raise SystemExit("error: the exact kernels differ from the reference by more than 1e-4")
    for tokens in (1, 32, 512):
        times = (milliseconds(experts, top_k, tokens) for experts in (stored, packed))
        show(f"speed T = {tokens}", "{:.3f} ms as stored, {:.3f} ms packed".format(*times))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="examples/run.sh", description=__doc__)
    add = parser.add_argument
    add("paths", nargs="+", metavar="MODEL", help="a folder, an index, shards, or a GGUF file")
    add("--layer", type=int, metavar="N", help="default: the first layer with experts")
    add("--top-k", type=int, metavar="K", help="experts per token; default: the model's")
    add("--activation", choices=("swiglu", "geglu", "reglu", "relu2"), help="default: the model's")
    try:
        run(parser.parse_intermixed_args())
    except (CheckpointError, moeops.MoeError, OSError) as fault:
        raise SystemExit(f"error: {fault}") from fault
