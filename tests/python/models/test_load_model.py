"""load_model on tiny checkpoints, against stock transformers on the same weights as floats."""

import copy
import io
import pickle
import re
import warnings
from functools import partial
from pathlib import Path

import moeops
import pytest
import torch
from checkpoint_layouts import (
    LAYOUTS,
    Layout,
    gptq,
    quantize_all,
    quantize_tensor,
    read,
    symmetric_gptq,
    write,
)
from moeops.transformers import (
    CheckpointError,
    dequantize_experts,
    load_experts,
    load_model,
    quantize_experts,
    save_experts,
    set_precision,
)
from moeops.transformers.load.layouts import take_quantized
from moeops.transformers.load.scheme import read_scheme
from tiny_models import BYPASSING, COMMON, EXPERTS, FAMILIES, IDS, error, logits, make_model
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
    Qwen3VLMoeConfig,
)

CLOSE = 2e-5


def floats(folder, family, **options):
    """The tensors and config that transformers saves."""
    make_model(family, "eager").save_pretrained(folder / "floats", **options)
    return read(folder / "floats")


def stock(folder, tensors, config):
    return AutoModelForCausalLM.from_pretrained(write(folder / "stock", tensors, config))


def exact(folder, **options):
    model = load_model(folder, **options)
    set_precision(model, "exact")
    return model


def weights_of(model):
    children = [m for name, m in model.named_modules() if name.endswith(".moeops_weights")]
    return [weight for child in children for weight in child.weights.values()]


def formats(model):
    return {weight.format for weight in weights_of(model)}


def is_mapped(folder):
    return f"{folder}/" in Path("/proc/self/maps").read_text()


def convert(folder, family, layout, shards=1, **options):
    """The checkpoint's folder, and the stock model that it stands for."""
    tensors, config = floats(folder, family, **options)
    stored, values = quantize_all(tensors, LAYOUTS[layout], transposed=family == "gpt_oss")
    path = write(folder / "stored", stored, config, LAYOUTS[layout].config, shards)
    return path, stock(folder, values, config)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_runs_mapped_and_packed(tmp_path, layout):
    path, reference = convert(tmp_path, "qwen3_moe", layout, shards=3)
    for pack, format in ((False, LAYOUTS[layout].format), (True, "packed")):
        model = exact(path, pack=pack)
        assert formats(model) == {format}
        assert type(model) is type(reference)
        assert error(logits(model), logits(reference)) < CLOSE


@pytest.mark.parametrize(
    ("family", "layout"),
    [
        ("mixtral", "awq"),
        ("mixtral", "deepseek-fp4"),
        ("deepseek_v3", "fp8"),
        ("deepseek_v3", "int4"),
        ("ernie4_5_moe", "gptq"),
        ("granitemoe", "fp8-ragged"),
        ("granitemoe", "fp8-tensor"),
        ("granitemoe", "gptq-v2-order"),
        ("granitemoe", "int4-zeros-order"),
        ("gpt_oss", "mxfp4"),
        ("gpt_oss", "modelopt-nvfp4"),
        ("jetmoe", "compressed-fp8-row"),
    ],
)
def test_each_family_has_its_own_names(tmp_path, family, layout):
    path, reference = convert(tmp_path, family, layout)
    model = exact(path)
    assert formats(model) == {"fp8" if "fp8" in layout else "packed"}
    assert error(logits(model), logits(reference)) < CLOSE


@pytest.mark.parametrize("family", [*FAMILIES, *BYPASSING])
def test_floats_are_mapped_unless_transposed(tmp_path, family):
    reference = stock(tmp_path, *floats(tmp_path, family))
    with warnings.catch_warnings(action="error"):
        model = exact(tmp_path / "floats")
    transposed = family in ("gpt_oss", "llama4_text", "dbrx")
    assert formats(model) == {"packed" if transposed else "dense"}
    assert error(logits(model), logits(reference)) < CLOSE
    assert error(logits(exact(tmp_path / "floats", pack=False)), logits(reference)) < CLOSE
    dequantize_experts(model)
    torch.testing.assert_close(model.state_dict(), reference.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("wide", ["self_attn", r"layers\.1"])
@pytest.mark.parametrize("layouts", [("gptq", "gptq-8"), ("int4", "compressed-int8-packed")])
def test_some_layers_may_have_eight_bits(tmp_path, layouts, wide):
    tensors, config = floats(tmp_path, "mixtral")
    stored, values = {}, {}
    for name, tensor in tensors.items():
        own, value = quantize_all({name: tensor}, LAYOUTS[layouts[bool(re.search(wide, name))]])
        stored, values = stored | own, values | value
    four, eight = (LAYOUTS[name].config for name in layouts)
    if "config_groups" in four:
        mixed = {"config_groups": four["config_groups"] | {"1": eight["config_groups"]["0"]}}
    else:
        mixed = {"dynamic": {f"+:.*{wide}": {"bits": 8, "sym": True}}}
    model = exact(write(tmp_path / "mixed", stored, config, four | mixed))
    assert error(logits(model), logits(stock(tmp_path, values, config))) < CLOSE
    with pytest.raises(CheckpointError, match="has 8 bits, but the config says 4"):
        load_model(write(tmp_path / "undeclared", stored, config, four))


def test_experts_that_do_not_fit_stay_mapped(tmp_path, monkeypatch):
    monkeypatch.setattr("moeops._native.room_for_packing", lambda: 1000)
    assert formats(load_model(convert(tmp_path, "mixtral", "int4")[0])) == {"int4"}


def test_experts_may_be_stacked_under_the_models_own_names(tmp_path):
    path, reference = convert(tmp_path, "mixtral", "fp8-ragged", save_original_format=False)
    assert "model.layers.0.mlp.experts.gate_up_proj_scale_inv" in read(path)[0]
    assert error(logits(exact(path)), logits(reference)) < CLOSE


def test_stacked_fp8_is_transposed_where_the_model_is(tmp_path):
    tensors, config = floats(tmp_path, "gpt_oss")
    stored, values = quantize_all(tensors, layout := LAYOUTS["fp8-ragged"])
    model = exact(write(tmp_path / "stored", stored, config, layout.config))
    assert error(logits(model), logits(stock(tmp_path, values, config))) < CLOSE


@pytest.mark.parametrize(("family", "layout"), [("llama4_text", "int4"), ("gpt_oss", "awq")])
def test_stacked_experts_may_have_been_taken_apart(tmp_path, family, layout):
    tensors, config = floats(tmp_path, family)
    stored = {name: tensor for name, tensor in tensors.items() if ".experts." not in name}
    halves = {"gpt_oss": (slice(0, None, 2), slice(1, None, 2))}
    gate, up = halves.get(family, (slice(128), slice(128, None)))
    for name in [name for name in tensors if re.search(r"\.experts\..*proj$", name)]:
        module = name.rpartition(".")[0]
        parts = {"gate": gate, "up": up} if "gate_up" in name else {"down": slice(None)}
        for e in range(EXPERTS):
            for part, rows in parts.items():
                linear, matrix = f"{module}.{e}.{part}_proj", tensors[name][e].T[rows]
                own, matrix[:] = quantize_tensor(f"{linear}.weight", matrix, LAYOUTS[layout])
                stored |= own
                if f"{name}_bias" in tensors:
                    stored[f"{linear}.bias"] = tensors[f"{name}_bias"][e, rows]
    model = exact(write(tmp_path / "stored", stored, config, LAYOUTS[layout].config))
    assert error(logits(model), logits(stock(tmp_path, tensors, config))) < CLOSE


def test_a_vision_model_whose_file_transposes_the_experts(tmp_path):
    text = make_model("qwen3_moe", "eager", moe_intermediate_size=96).config.to_dict()
    text = {key: text[key] for key in text.keys() - {"model_type", "rope_parameters"}}
    rope = {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [8, 4, 4]}
    vision = {"depth": 1, "hidden_size": 16, "num_heads": 2, "intermediate_size": 16}
    config = Qwen3VLMoeConfig(
        text_config=text | {"rope_parameters": rope, "initializer_range": 0.1},
        vision_config=vision | {"out_hidden_size": 64, "deepstack_visual_indexes": []},
    )
    reference = AutoModelForImageTextToText.from_config(config).eval()
    reference.save_pretrained(tmp_path / "floats", save_original_format=False)
    tensors, settings = read(tmp_path / "floats")
    flipped = {name: t.mT if ".experts." in name else t for name, t in tensors.items()}
    for path in (tmp_path / "floats", write(tmp_path / "flipped", flipped, settings)):
        assert error(logits(exact(path)), logits(reference)) < CLOSE


def test_ernie_keeps_two_modules_experts_in_one_list(tmp_path):
    rope = {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [6, 6, 4]}
    text = COMMON | FAMILIES["ernie4_5_moe"] | {"moe_intermediate_size": [64, 32]}
    vision = {"depth": 1, "hidden_size": 16, "num_heads": 2, "intermediate_size": 16}
    config = AutoConfig.for_model(
        "ernie4_5_vl_moe", text_config=text | {"rope_parameters": rope}, vision_config=vision
    )
    reference = AutoModelForImageTextToText.from_config(config)
    reference.save_pretrained(tmp_path)
    dequantize_experts(model := load_model(tmp_path))
    torch.testing.assert_close(model.state_dict(), reference.state_dict(), rtol=0, atol=0)


def test_a_large_stack_is_packed_in_parts(tmp_path, monkeypatch):
    monkeypatch.setattr("moeops.transformers.load.packing._LEAST_STEP", 1)
    path, reference = convert(tmp_path, "gpt_oss", "mxfp4")
    model = exact(path)
    assert len(weights_of(model)) == 2 * 3 * EXPERTS
    assert error(logits(model), logits(reference)) < CLOSE
    save_experts(model, tmp_path / "experts")
    load_experts(reference, tmp_path / "experts")
    set_precision(reference, "exact")
    assert error(logits(reference), logits(model)) < CLOSE


def test_a_name_is_looked_up_in_the_hubs_cache(tmp_path):
    path, reference = convert(tmp_path, "mixtral", "awq", shards=2)
    (snapshots := tmp_path / "models--someone--tiny/snapshots").mkdir(parents=True)
    path.rename(snapshots / (commit := "a" * 40))
    options = {"cache_dir": tmp_path, "revision": commit, "local_files_only": True}
    model = exact("someone/tiny", model_class=type(reference), **options)
    assert error(logits(model), logits(reference)) < CLOSE


@pytest.mark.parametrize("options", [{}, {"trust_remote_code": True}])
@pytest.mark.parametrize("kind", ["deepseek_v3", "kimi_k2"])
def test_transformers_own_class_stands_in_for_remote_code(tmp_path, kind, options):
    path, reference = convert(tmp_path, "deepseek_v3", "int4")
    tensors, config = read(path)
    remote = {"model_type": kind, "auto_map": {"AutoConfig": "absent.DeepseekV3Config"}}
    path = write(tmp_path / "remote", tensors, config | remote)
    model = exact(path, attn_implementation="eager", use_cache=False, **options)
    assert (model.config._attn_implementation, model.config.use_cache) == ("eager", False)
    assert error(logits(model), logits(reference)) < CLOSE


def test_fbgemm_keeps_llama4s_scales_for_down_the_other_way_round(tmp_path):
    tensors, config = floats(tmp_path, "llama4_text")
    stored = dict(tensors)
    for name in [name for name in tensors if ".experts." in name]:
        scales = tensors[name].abs().amax(1, keepdim=True) / 448
        stored[name] = (tensors[name] / scales).to(torch.float8_e4m3fn)
        stored[f"{name}_scale"] = scales.mT if "down" in name else scales
        tensors[name] = stored[name].float() * scales
    model = exact(write(tmp_path / "stored", stored, config, {"quant_method": "fbgemm_fp8"}))
    assert error(logits(model), logits(stock(tmp_path, tensors, config))) < CLOSE


@pytest.mark.parametrize("banks", ["one", "many"])
def test_a_modules_name_may_end_like_a_banks(tmp_path, banks):
    model = load_model(convert(tmp_path, "granitemoe" if banks == "one" else "mixtral", "int4")[0])
    modules = torch.nn.ModuleList(m for m in model.modules() if hasattr(m, "moeops_weights"))
    expected = logits(model)
    save_experts(modules, tmp_path / "experts")
    load_experts(modules, tmp_path / "experts", pack=True)
    assert torch.equal(logits(model), expected)


def test_a_zero_point_of_zero_survives_gptq_v2(tmp_path):
    tensors, config = floats(tmp_path, "mixtral")
    for name, tensor in tensors.items():
        if name.endswith(("w1.weight", "v_proj.weight")):
            tensor[::3] = tensor[::3].abs()
    stored, values = quantize_all(tensors, layout := LAYOUTS["gptq-v2-order"])
    assert not (stored["model.layers.0.self_attn.v_proj.qzeros"][:, 0] & 15).any()
    model = exact(write(tmp_path / "stored", stored, config, layout.config))
    assert error(logits(model), logits(stock(tmp_path, values, config))) < CLOSE


def test_unaligned_tensors_are_copied(tmp_path):
    make_model("mixtral", "eager", intermediate_size=256).save_pretrained(tmp_path)
    expected = logits(exact(tmp_path))
    data = (file := tmp_path / "model.safetensors").read_bytes()
    end = 8 + int.from_bytes(data[:8], "little")
    file.write_bytes((end - 7).to_bytes(8, "little") + data[8:end] + b" " + data[end:])
    assert torch.equal(logits(exact(tmp_path)), expected)


def test_pytorchs_own_files_load_too(tmp_path):
    tensors, config = floats(tmp_path, "mixtral")
    torch.save(tensors, tmp_path / "floats/pytorch_model.bin")
    model = exact(tmp_path / "floats", use_safetensors=False)
    assert error(logits(model), logits(stock(tmp_path, tensors, config))) < CLOSE


def test_arguments_reach_from_pretrained(tmp_path):
    path, reference = convert(tmp_path, "mixtral", "int4")
    (path / "generation_config.json").write_text('{"max_new_tokens": 3}')
    model, report = load_model(
        tmp_path,
        subfolder="stored",
        dtype=torch.bfloat16,
        attn_implementation="eager",
        router_aux_loss_coef=0.5,
        output_loading_info=True,
    )
    assert not any(report.values())
    assert {parameter.dtype for parameter in model.parameters()} == {torch.bfloat16}
    assert (model.config._attn_implementation, model.config.router_aux_loss_coef) == ("eager", 0.5)
    assert model.generate(IDS).shape == (2, 12)
    assert torch.equal(exact(path).generate(IDS), reference.generate(IDS, max_new_tokens=3))


@pytest.mark.parametrize("pack", [False, True])
def test_only_mapped_experts_hold_the_file(tmp_path, pack):
    path, _ = convert(tmp_path, "gpt_oss", "mxfp4")
    model = load_model(path, pack=pack)
    assert is_mapped(path) == (not pack)
    for parameter in model.parameters():
        parameter.data.mul_(1)  # which would crash if it were in the read-only mapping


@pytest.mark.parametrize("pack", [False, True])
@pytest.mark.parametrize(
    ("family", "layout"),
    [("mixtral", "gptq-v2-order"), ("mixtral", "fp8-ragged"), ("gpt_oss", "mxfp4")],
)
def test_the_model_can_be_copied_saved_and_decoded(tmp_path, family, layout, pack):
    path, reference = convert(tmp_path, family, layout)
    model = exact(path, pack=pack)
    expected = logits(model)
    torch.save(model, file := io.BytesIO())
    saved = torch.load(io.BytesIO(file.getvalue()), weights_only=False)
    for twin in (copy.deepcopy(model), pickle.loads(pickle.dumps(model)), saved):
        assert torch.equal(logits(twin), expected)
    save_experts(model, tmp_path / "experts")
    dequantize_experts(model)
    torch.testing.assert_close(model.state_dict(), reference.state_dict(), rtol=1e-6, atol=0)
    model.save_pretrained(tmp_path / "again")
    again = AutoModelForCausalLM.from_pretrained(tmp_path / "again")
    assert error(logits(again), expected) < CLOSE
    load_experts(model, tmp_path / "experts", pack=pack)
    assert error(logits(model), expected) < CLOSE


@pytest.mark.parametrize("family", ["mixtral", "gpt_oss", "dbrx"])
def test_floats_can_be_quantized_afterwards(tmp_path, family):
    reference = stock(tmp_path, *floats(tmp_path, family))
    model = load_model(tmp_path / "floats")
    for each, name in ((model, "ours"), (reference, "theirs")):
        quantize_experts(each, "q4_0", progress=False)
        save_experts(each, tmp_path / name)
    assert (tmp_path / "ours").read_bytes() == (tmp_path / "theirs").read_bytes()
    with pytest.raises(ValueError, match="already quantized"):
        quantize_experts(model, "q8_0")


@pytest.mark.parametrize("format", ["gptq", "gptq_v2"])
@pytest.mark.parametrize("zero", [7, 8, 0, None])
def test_a_symmetric_zero_is_8_however_it_is_stored(tmp_path, format, zero):
    """A rule makes the queries asymmetric."""
    tensors, config = floats(tmp_path, "mixtral")
    rules = {"-:.*gate$": {}, r"+:.*\.q_proj": {"sym": False}}
    settings = LAYOUTS["gptq"].config | {"sym": True, "checkpoint_format": format, "dynamic": rules}
    stored, values = {}, {}
    for name, tensor in tensors.items():
        how = partial(gptq, less=int(format == "gptq")) if "q_proj" in name else None
        layout = Layout("gptq", how or partial(symmetric_gptq, zero=zero), settings)
        own, value = quantize_all({name: tensor}, layout)
        stored, values = stored | own, values | value
    model = exact(write(tmp_path / "gptq", stored, config, settings))
    assert error(logits(model), logits(stock(tmp_path, values, config))) < CLOSE


def test_a_symmetric_matrix_of_one_output():
    """Codes 0 to 7 in each of four groups, less 8, at scales of 1 to 4."""
    tensors = {
        "gate.qweight": torch.full((4, 1), 0x76543210, dtype=torch.int32),
        "gate.scales": torch.tensor([[1.0], [2], [3], [4]]),
        "gate.qzeros": torch.zeros(4, 0, dtype=torch.int32),
    }
    scheme = read_scheme({"quant_method": "gptq", "bits": 4, "group_size": 8, "sym": True})
    values = moeops.dequantize(take_quantized(tensors, scheme)["gate.weight"])
    assert values.tolist() == [[(code - 8) * scale for scale in (1, 2, 3, 4) for code in range(8)]]


def test_zeros_of_8_are_symmetric_if_the_config_does_not_say():
    stored, values = symmetric_gptq(torch.randn(8, 32), 8)
    tensors = {f"w.{key}": tensor.contiguous() for key, tensor in stored.items()}
    weight = take_quantized(tensors, read_scheme({"quant_method": "gptq"}))["w.weight"]
    assert error(moeops.dequantize(weight), values) < 1e-6
