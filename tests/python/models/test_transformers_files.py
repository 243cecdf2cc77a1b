"""save_experts and load_experts."""

import dataclasses
import zlib
from pathlib import Path

import pytest
import torch
from moeops import storage
from moeops.transformers import dequantize_experts, load_experts, quantize_experts, save_experts
from tiny_models import EXPERTS, WIDTH, experts_of, formats_of, logits, make_model

LAST = "model.layers.1.mlp.experts"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "experts.safetensors"


def save(path, format="q4_0", model=None):
    model = model or make_model()
    quantize_experts(model, format, progress=False)
    save_experts(model, path)
    return logits(model)


def assert_refused(model, path, message):
    before = logits(model)
    with pytest.raises(storage.StorageError, match=message):
        load_experts(model, path)
    assert torch.equal(logits(model), before)


@pytest.mark.parametrize("format", ["wint2", "q4_0", "q8_0"])
@pytest.mark.parametrize("family", ["mixtral", "gpt_oss"])
def test_a_loaded_model_gives_the_same_bits(path, family, format):
    expected = save(path, format, make_model(family))
    model = make_model(family, "eager")
    load_experts(model, path)
    assert torch.equal(logits(model), expected)
    save_experts(model, path)  # over the file that the model is reading
    assert torch.equal(logits(model), expected)
    load_experts(model, path)
    assert torch.equal(logits(model), expected)


@pytest.mark.parametrize("format", ["wint2", "q4_0", "q8_0"])
@pytest.mark.parametrize("pack", [False, True])
def test_loading_maps_the_file_or_packs_it(path, pack, format):
    expected = save(path, format, make_model("gpt_oss"))
    model = make_model("gpt_oss")
    load_experts(model, path, pack=pack)
    assert torch.equal(logits(model), expected)
    assert formats_of(model) == {"packed" if pack else format}
    assert (str(path) in Path("/proc/self/maps").read_text()) == (not pack)
    save_experts(model, again := path.with_name("again"))
    assert again.read_bytes() == path.read_bytes()


def test_names_and_origin_are_as_documented(path):
    model = make_model(num_hidden_layers=1)
    name = "model.layers.0.mlp.experts"
    module = model.get_submodule(name)
    module.down_proj.data[:, 0] = torch.tensor([-1.0, 1]).repeat(WIDTH // 2)
    rows = module.gate_up_proj.data[:, [0, WIDTH - 1, WIDTH, -1]], module.down_proj.data[:, [0, -1]]
    sample = torch.cat([part.flatten(1) for part in rows], 1)
    save(path, model=model)
    weights, notes = storage.load(path)
    assert weights.keys() == {f"{name}.gate_up", f"{name}.down"}
    texts = {"origin": bytes([1, 0]) * (EXPERTS * WIDTH // 2)}
    for cast, dtype in (("f32", torch.float32), ("bf16", torch.bfloat16), ("f16", torch.float16)):
        texts[f"origin.{cast}"] = sample.to(dtype).view(torch.uint8).numpy().tobytes()
    assert notes == {f"{name}.{key}": f"{zlib.crc32(text):08x}" for key, text in texts.items()}


@pytest.mark.parametrize("part", ["gate_up_proj", "down_proj", "down_proj_bias"])
def test_a_fine_tuned_relative_is_told_apart(path, part):
    """One expert changes by a hundredth, and keeps its signs."""
    save(path, model=make_model("gpt_oss"))
    model = make_model("gpt_oss")
    getattr(model.get_submodule(LAST), part).data[2] *= 1.01
    assert_refused(model, path, f"{LAST} was quantized from other weights")


def test_a_file_with_only_the_signs_still_has_them_checked(path):
    expected = save(path)
    weights, notes = storage.load(path)
    storage.save(path, weights, {k: v for k, v in notes.items() if k.endswith("origin")})
    assert_refused(make_model(seed=1), path, "quantized from other weights")
    load_experts(model := make_model(), path)
    assert torch.equal(logits(model), expected)


def test_a_write_into_the_mapped_file_is_noticed(path):
    save(path)
    load_experts(model := make_model(), path)
    path.write_bytes(b"")
    for use in (logits, dequantize_experts, lambda model: save_experts(model, path)):
        with pytest.raises(RuntimeError, match="was written to while weights were mapped"):
            use(model)


def test_the_originals_need_not_be_in_memory(path):
    expected = save(path)
    model = make_model()
    for module in experts_of(model).values():
        module.to("meta")
    load_experts(model, path)
    assert torch.equal(logits(model), expected)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_the_model_may_have_another_dtype(path, dtype):
    save(path)
    model = make_model().to(dtype)
    load_experts(model, path)
    assert logits(model).dtype == dtype


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"num_hidden_layers": 3}, "lacks model.layers.2"),
        ({"num_hidden_layers": 1}, "the model has no model.layers.1"),
        ({"intermediate_size": 64}, r"\(4, 256, 64\), but the model's has \(4, 128, 64\)"),
        ({"num_local_experts": 8}, r"\(4, 256, 64\), but the model's has \(8, 256, 64\)"),
        ({"family": "gpt_oss"}, "lacks a bias"),
        ({"seed": 1}, "quantized from other weights"),
    ],
)
def test_a_file_for_another_model_is_refused(path, changes, message):
    save(path)
    assert_refused(make_model(**changes), path, f"does not match the model: .*{message}")


def test_the_origin_check_can_be_waived(path):
    expected = save(path)
    model = make_model()
    model.get_submodule(LAST).down_proj.data.neg_()
    assert_refused(model, path, f"{LAST} was quantized from other weights")
    load_experts(model, path, check_origin=False)
    assert torch.equal(logits(model), expected)


def test_a_misfit_in_the_last_layer_changes_no_layer(path):
    save(path)
    weights, notes = storage.load(path)
    last = weights[f"{LAST}.down"]
    weights[f"{LAST}.down"] = dataclasses.replace(last, data=last.data[:2])
    storage.save(path, weights, notes)
    assert_refused(make_model(), path, f"{LAST}.down has")


def test_a_damaged_file_is_refused_unless_unverified(path):
    expected = save(path)
    content = bytearray(path.read_bytes())
    content[-1] ^= 0xFF
    path.write_bytes(content)
    model = make_model()
    assert_refused(model, path, "checksum")
    load_experts(model, path, verify=False)
    assert not torch.equal(logits(model), expected)


def test_dense_experts_are_not_saved(path):
    with pytest.raises(ValueError, match="not quantized"):
        save_experts(make_model(), path)
    assert not path.exists()
