"""The linear layers, embeddings and attention of load_model."""

import copy
import io
import sys

import pytest
import torch
from checkpoint_layouts import LAYOUTS, quantize_all, read, write
from moeops.transformers import dequantize_experts, load_model, set_precision
from peft import LoraConfig, PeftModel, get_peft_model
from tiny_models import COMMON, FAMILIES, IDS, error, logits, make_model
from transformers import AutoConfig, AutoModelForCausalLM

CLOSE = 2e-5


def both(folder, family="qwen3_moe", changes=(), **options):
    """Ours from GPTQ, and the stock model that it stands for."""
    make_model(family, "eager", initializer_range=0.1, **dict(changes)).save_pretrained(folder)
    tensors, config = read(folder)
    stored, values = quantize_all(tensors, layout := LAYOUTS["gptq"], family == "gpt_oss")
    model = load_model(write(folder / "stored", stored, config, layout.config), **options)
    set_precision(model, "exact")
    stock = write(folder / "stock", values, config)
    return model, AutoModelForCausalLM.from_pretrained(stock, attn_implementation="eager")


def query(model):
    return model.model.layers[0].self_attn.q_proj


def test_they_stay_quantized_until_their_values_are_asked_for(tmp_path):
    model, stock = both(tmp_path)
    assert model.config._attn_implementation == "moeops"
    assert (query(model).weight.shape, query(model).weight.dtype) == ((64, 64), torch.float32)
    assert not list(query(model).parameters())
    assert torch.equal(query(model).weight + 0, query(stock).weight)
    for each in (model, stock):
        query(each).weight.data[:8] = 0
    assert error(logits(model), logits(stock)) < CLOSE


@pytest.mark.filterwarnings("ignore:To copy construct")
@pytest.mark.parametrize(
    "use", [torch.tensor, copy.deepcopy, lambda w: torch.as_tensor(w, dtype=float)]
)
def test_any_copy_of_a_weight_has_its_values(tmp_path, use):
    model, stock = both(tmp_path)
    assert error(use(query(model).weight), query(stock).weight.detach()) == 0


def test_they_keep_the_models_dtype_when_the_experts_get_another(tmp_path):
    model, _ = both(tmp_path)
    dequantize_experts(model, torch.bfloat16)
    assert query(model).weight.dtype == logits(model).dtype == torch.float32


def test_pytorch_runs_a_weight_of_another_class(tmp_path):
    class Doubling(torch.Tensor):
        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            result = super().__torch_function__(func, types, args, kwargs)
            return 2 * result if func is torch.nn.functional.linear else result

    head = both(tmp_path)[0].lm_head
    head.weight = torch.nn.Parameter(torch.ones(96, 64).as_subclass(Doubling), False)
    assert head(torch.ones(64)).tolist() == [128] * 96


def test_sparse_attention_stays_with_pytorch(tmp_path):
    sizes = {"index_topk": 4, "index_n_heads": 2, "index_head_dim": 32}
    config = AutoConfig.for_model("deepseek_v32", **COMMON, **FAMILIES["deepseek_v3"], **sizes)
    (stock := AutoModelForCausalLM.from_config(config).eval()).save_pretrained(tmp_path)
    assert error(logits(load_model(tmp_path)), logits(stock)) < CLOSE


def test_experts_only_leaves_them_to_pytorch(tmp_path):
    model, stock = both(tmp_path, experts_only=True)
    assert (type(query(model)), model.config._attn_implementation) == (torch.nn.Linear, "sdpa")
    assert error(logits(model), logits(stock)) < CLOSE


def test_everything_is_counted(tmp_path):
    model, stock = both(tmp_path, pack=False)
    for options in ({}, {"exclude_embeddings": True}):
        assert model.num_parameters(**options) == stock.num_parameters(**options)
    stored = sum(tensor.nbytes for tensor in read(tmp_path / "stored")[0].values())
    assert model.get_memory_footprint(return_buffers=False) == stored
    dequantize_experts(model)
    assert type(query(model)) is torch.nn.Linear
    assert model.get_memory_footprint(False) == stock.get_memory_footprint(False)


def test_a_cast_is_followed(tmp_path):
    model, stock = both(tmp_path)
    found = logits(model.to(torch.bfloat16))
    assert found.dtype == query(model).weight.dtype == torch.bfloat16
    assert error(found, logits(stock)) < 0.1


def test_an_adapter_runs_learns_and_merges(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "gptqmodel", None)  # PEFT would import that oracle
    adapted = []
    for each in both(tmp_path):
        torch.manual_seed(1)
        config = LoraConfig(target_modules=["q_proj", "o_proj"], init_lora_weights=False)
        adapted.append(get_peft_model(each, config).eval())
    model, stock = adapted
    assert error(logits(model), expected := logits(stock)) < CLOSE
    model.save_pretrained(tmp_path / "adapter")
    again = PeftModel.from_pretrained(both(tmp_path / "again")[0], tmp_path / "adapter")
    assert torch.equal(logits(again), logits(model))
    with pytest.raises(RuntimeError, match="save_experts"):
        torch.save(again.state_dict(), io.BytesIO())
    layers = [query(each.get_base_model()) for each in adapted]
    assert not list(layers[0].base_layer.parameters())
    inputs = [torch.ones(3, 64, requires_grad=True) for _ in layers]
    for layer, x in zip(layers, inputs, strict=True):
        layer(x).square().sum().backward()
    assert error(inputs[0].grad, inputs[1].grad) < CLOSE
    with model.disable_adapter():
        assert error(logits(model), expected) > 0.05
    assert error(logits(model.merge_and_unload()), expected) < CLOSE


def test_it_compiles_whole(tmp_path):
    model, stock = both(tmp_path)
    compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
    assert error(logits(compiled), logits(stock)) < CLOSE


@pytest.mark.parametrize("cache", ["dynamic", "static"])
@pytest.mark.parametrize("padded", [False, True])
@pytest.mark.parametrize(
    ("family", "changes"),
    [
        ("qwen3_moe", {"num_key_value_heads": 1}),
        ("mixtral", {"sliding_window": 4}),
        ("deepseek_v3", {}),
    ],
)
def test_attention_generates_as_eager_does(tmp_path, family, changes, padded, cache):
    mask = torch.ones_like(IDS)
    mask[0, :3] = not padded
    options = {"max_new_tokens": 4, "output_logits": True, "return_dict_in_generate": True}
    options |= {"attention_mask": mask, "cache_implementation": cache, "pad_token_id": 0}
    models = both(tmp_path, family, changes, attn_implementation="moeops")
    found, expected = (torch.stack(each.generate(IDS, **options).logits) for each in models)
    assert error(found, expected) < CLOSE


def test_attention_weights_can_still_be_had(tmp_path):
    with torch.no_grad():
        found, expected = (m(IDS, output_attentions=True).attentions for m in both(tmp_path))
    assert error(found[1], expected[1]) < CLOSE
