"""What load_model refuses."""

import copy
import os
from pathlib import Path

import pytest
import torch
import transformers
from checkpoint_layouts import LAYOUTS, compressed, quantize_all, read, write
from moeops.transformers import CheckpointError, load_model
from moeops.transformers.load.sizes import check_sizes
from tiny_models import logits, make_model

EXPERT = "model.layers.1.block_sparse_moe.experts.2"
QUERY = "model.layers.1.self_attn.q_proj"
GPTQ, AWQ = LAYOUTS["gptq"].config, LAYOUTS["awq"].config


@pytest.fixture(scope="module")
def mixtral(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mixtral")
    make_model("mixtral", "eager").save_pretrained(folder)
    return read(folder)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (AWQ | {"bits": 8}, "awq with 8 bits"),
        (GPTQ | {"dynamic": {"+:.*down": {"bits": 3}}}, "gptq with 3 bits"),
        (GPTQ | {"checkpoint_format": "marlin"}, "gptq in the format marlin"),
        (GPTQ | {"pack_dtype": "int16"}, "gptq packed in int16"),
        (AWQ | {"version": "GEMV"}, "awq in the format gemv"),
        ({"load_in_4bit": True}, "bitsandbytes"),
        ({"bits": 4, "group_size": 64}, "MLX"),
        ({"kind": "new"}, "no quant_method"),
        ({"quant_method": "modelopt", "quant_algo": "W4A16_AWQ"}, "modelopt W4A16_AWQ"),
        ({"quant_method": "auto-round", "packing_format": "auto_round:x"}, "auto_round:x"),
        (compressed("pack-quantized", "int", 3), "pack-quantized with int3"),
        (LAYOUTS["int4"].config | {"transform_config": {"config_groups": {}}}, "transform_config"),
        (LAYOUTS["int4"].config | {"sparsity_config": {"format": "sparse-bitmask"}}, "bitmask"),
    ],
)
def test_another_layout_is_named(tmp_path, mixtral, settings, message):
    with pytest.raises(CheckpointError, match=f"cannot run this checkpoint's layout, .*{message}"):
        load_model(write(tmp_path, *mixtral, settings))


def without(prefix):
    return lambda tensors: {k: v for k, v in tensors.items() if not k.startswith(prefix)}


def changed(name, change):
    return lambda tensors: tensors | {name: change(tensors.get(name))}


def fifth_expert(tensors):
    own = {k: v for k, v in tensors.items() if k.startswith(EXPERT)}
    return tensors | {k.replace("experts.2", "experts.4"): v for k, v in own.items()}


@pytest.mark.parametrize(
    ("layout", "damage", "message"),
    [
        ("awq", without(f"{EXPERT}.w2.qzeros"), f"lacks {EXPERT}.w2.qzeros, which AWQ needs"),
        ("fp8", without(f"{QUERY}.weight_scale"), f"lacks {QUERY}.weight_scale_inv, which FP8"),
        ("int4", without(f"{EXPERT}.w3"), "INT4 checkpoint .* lacks model.layers.1.*experts.2.up"),
        ("int4", without(EXPERT), "lacks expert 2 of model.layers.1"),
        ("int4", without(EXPERT[:-2]), "no weights for model.layers.1"),
        ("gptq", without(f"{EXPERT}.w2.g_idx"), "lacks the input_groups of .*2.down"),
        ("int4-zeros-order", without(f"{EXPERT}.w1.weight_zero"), "lacks the zeros of .*2.gate"),
        ("int4", fifth_expert, "an expert 4 too many"),
        ("gptq", without(QUERY), f"gptq checkpoint has nothing that fits {QUERY}.weight"),
        ("gptq", changed(f"{EXPERT}.w1.g_idx", lambda g: g + 1), "input_groups"),
        ("gptq", changed(f"{QUERY}.g_idx", lambda g: g - 1), "input_groups"),
        ("gptq", changed(f"{EXPERT}.w1.scales", lambda s: s[:, :8]), "w1.weight is not valid GPTQ"),
        ("gptq", changed(f"{QUERY}.scales", lambda s: s[:, :8]), "q_proj.weight is not valid GPTQ"),
        ("gptq", changed(f"{EXPERT}.w2.bias", lambda _: torch.ones(64)), "has a bias"),
        ("fp8", changed(f"{EXPERT}.w2.pre_quant_scale", lambda _: torch.ones(128)), "pre_quant"),
        ("fp8", changed(f"{EXPERT}.w2.weight", lambda w: w.half()), "scale_inv, which it would"),
        ("fp8", changed(f"{EXPERT}.w2.weight", lambda w: w[:32]), r"FP8 .* \(1, 32, 128\)"),
        ("fp8", changed(f"{QUERY}.weight", lambda w: w.view(torch.float8_e5m2)), "E5M2"),
        ("fp8", changed(f"{QUERY}.weight", lambda w: w.view(torch.int8)), "INT8"),
        (
            "compressed-fp4",
            changed(f"{QUERY}.weight_global_scale", lambda _: torch.ones(1)),
            "NVFP4",
        ),
    ],
)
def test_a_faulty_checkpoint_is_refused(tmp_path, mixtral, layout, damage, message):
    tensors, _ = quantize_all(mixtral[0], LAYOUTS[layout])
    write(tmp_path, damage(tensors), mixtral[1], LAYOUTS[layout].config)
    with pytest.raises(CheckpointError, match=message):
        load_model(tmp_path, pack=False)


def test_gptq_and_awq_are_not_guessed(tmp_path, mixtral):
    tensors, _ = quantize_all(mixtral[0], LAYOUTS["awq"])
    with pytest.raises(CheckpointError, match="GPTQ or AWQ, but no quantization_config"):
        load_model(write(tmp_path, tensors, mixtral[1]))


@pytest.mark.parametrize("options", [{}, {"trust_remote_code": True}])
def test_remote_code_is_refused_without_being_run(tmp_path, mixtral, options):
    remote = {"model_type": "novel", "auto_map": {"AutoConfig": "absent.NovelConfig"}}
    with pytest.raises(ValueError, match="no language model for novel"):
        load_model(write(tmp_path, mixtral[0], mixtral[1] | remote), **options)


def test_a_shard_that_is_short_or_missing_is_named(tmp_path, mixtral):
    shard = write(tmp_path, *mixtral, shards=2) / "part1.safetensors"
    shard.write_bytes(shard.read_bytes()[:-1])
    with pytest.raises(CheckpointError, match=r"part1\.safetensors is damaged"):
        load_model(tmp_path)
    shard.unlink()
    with pytest.raises(OSError, match=r"part1\.safetensors"):
        load_model(tmp_path)


def test_a_misfit_is_never_initialised_at_random(tmp_path, mixtral):
    write(tmp_path, changed(f"{QUERY}.weight", lambda w: w[:8])(mixtral[0]), mixtral[1])
    with pytest.raises(CheckpointError, match=f"nothing that fits {QUERY}"):
        load_model(tmp_path, ignore_mismatched_sizes=True)


@pytest.mark.parametrize("option", [{"device_map": "auto"}, {"experts_implementation": "eager"}])
def test_an_option_that_it_cannot_honour_is_refused(tmp_path, mixtral, option):
    with pytest.raises(ValueError, match=f"cannot take {min(option)}"):
        load_model(write(tmp_path, *mixtral), **option)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (
            {"vocab_size": 100},
            r"fits .*, which is \[100, 64\] and not \[96, 64\].*vocab_size = 100",
        ),
        ({"head_dim": 16}, "fits .*self_attn.*head_dim = 16"),
        ({"num_key_value_heads": 1}, "fits .*k_proj.*num_key_value_heads = 1"),
        ({"intermediate_size": 1 << 20}, "does not fit its config.*intermediate_size = 1048576"),
        ({"num_local_experts": 60000}, "lacks expert 4.*num_local_experts = 60000"),
        ({"num_hidden_layers": 3}, "no weights for model.layers.2.*num_hidden_layers = 3"),
        ({"num_hidden_layers": 1}, "no place for model.layers.1.*num_hidden_layers = 1"),
        ({"num_hidden_layers": 10**9}, "num_hidden_layers is 1000000000, but must be from 1 to"),
        ({"num_local_experts": 10**9}, "num_local_experts is 1000000000"),
        ({"hidden_size": 1 << 40}, "hidden_size is 1099511627776"),
        ({"intermediate_size": -64}, "intermediate_size is -64"),
        ({"num_attention_heads": 0}, "num_attention_heads is 0"),
        ({"num_key_value_heads": 3}, "num_key_value_heads is 3, but must divide"),
        ({"num_experts_per_tok": 5}, "num_experts_per_tok is 5, but must be at most num_local"),
        ({"intermediate_size": 0}, "would be empty.*intermediate_size = 0"),
        ({"pad_token_id": 96}, "cannot build the model.*pad_token_id = 96, .*vocab_size = 96"),
        ({"num_attention_heads": 128}, "num_attention_heads = 128"),
        ({"sliding_window": -4}, "sliding_window is -4"),
        ({"num_hidden_layers": 1, "num_nextn_predict_layers": 1}, "no place for model.layers.1"),
        ({"num_hidden_layers": 1e9}, "num_hidden_layers"),
        ({"hidden_size": "64"}, "hidden_size"),
    ],
)
def test_a_wrong_size_in_the_config_is_named(tmp_path, mixtral, changes, message):
    with pytest.raises(CheckpointError, match=message):
        load_model(write(tmp_path, mixtral[0], mixtral[1] | changes))


def test_no_family_with_experts_has_its_default_sizes_refused():
    folder = Path(transformers.__file__).with_name("models")
    sources = (path for path in folder.glob("*/modeling_*.py"))
    families = {p.parent.name for p in sources if "use_experts_implementation" in p.read_text()}
    kinds = families & set(transformers.CONFIG_MAPPING)
    assert len(kinds) > 40
    for kind in kinds:
        check_sizes(transformers.CONFIG_MAPPING[kind]().to_dict())


def test_the_caller_may_ask_for_fewer_layers(tmp_path, mixtral):
    assert len(load_model(write(tmp_path, *mixtral), num_hidden_layers=1).model.layers) == 1


def test_a_refusal_to_save_writes_nothing(tmp_path, mixtral):
    write(tmp_path, quantize_all(mixtral[0], LAYOUTS["gptq"])[0], mixtral[1], GPTQ)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    model = load_model(tmp_path)
    for part, folder in ((model, tmp_path), (model.model, tmp_path), (model, tmp_path / "new")):
        with pytest.raises(RuntimeError, match="save_experts"):
            part.save_pretrained(folder)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_zeros_that_vary_are_not_symmetric(tmp_path, mixtral):
    write(tmp_path, quantize_all(mixtral[0], LAYOUTS["gptq"])[0], mixtral[1], GPTQ | {"sym": True})
    with pytest.raises(CheckpointError, match="qzeros vary, but the config says"):
        load_model(tmp_path)


@pytest.mark.parametrize("pack", [False, True])
def test_a_write_into_a_mapped_file_is_noticed(tmp_path, mixtral, pack):
    file = write(tmp_path, *mixtral) / "model.safetensors"
    os.utime(file, (0, 0))
    model = load_model(tmp_path, pack=pack)
    before, twin = logits(model), copy.deepcopy(model)
    file.rename(tmp_path / "renamed").write_bytes(b"")
    assert torch.equal(logits(twin if not pack else model), before)
    if not pack:
        with pytest.raises(RuntimeError, match=r"model\.safetensors was written to"):
            logits(model)
