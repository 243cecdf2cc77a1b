"""torch.compile(fullgraph=True), on direct calls and on models."""

import copy
import gc
import pickle
from functools import partial

import moeops
import numpy as np
import pytest
import torch
from moeops.transformers import quantize_experts, set_precision
from package_support import refused, run_python
from tiny_models import (
    EXPERTS,
    HIDDEN,
    WIDTH,
    error,
    experts_of,
    logits,
    make_config,
    make_model,
    randomize,
)
from torch._dynamo.testing import CompileCounterWithBackend
from torch.fx.experimental.proxy_tensor import make_fx
from transformers.activations import ACT2FN
from transformers.models.mixtral.modeling_mixtral import MixtralExperts


@pytest.fixture(autouse=True)
def _fresh():
    torch.manual_seed(0)
    torch.compiler.reset()


def compiled(function, backend="aot_eager"):
    return torch.compile(function, fullgraph=True, backend=backend)


def make_experts():
    gate_up, down = torch.randn(EXPERTS, 2 * WIDTH, HIDDEN), torch.randn(EXPERTS, HIDDEN, WIDTH)
    return moeops.Experts(moeops.Bank(gate_up, down=moeops.quantize(down, "q8_0")))


def routed(tokens=5):
    weights, ids = torch.rand(tokens, EXPERTS).topk(2)
    return torch.randn(tokens, HIDDEN), ids, weights


def one_module(family="mixtral", **options):
    (module,) = experts_of(make_model(family, num_hidden_layers=1, **options)).values()
    return module


def assert_same(actual, expected):
    assert expected.any()
    assert torch.equal(actual, expected)


def test_the_first_call_of_a_process_may_be_compiled():
    script = """
        import numpy, moeops
        ones = numpy.ones((1, 1, 1), "float32")
        bank = moeops.Bank(gate=2 * ones, up=3 * ones, down=5 * ones)
        experts = moeops.Experts(bank, activation="reglu")
        import torch
        layer = torch.compile(moeops.layer, fullgraph=True, backend="eager")
        print(layer(experts, torch.ones(1, 1), torch.tensor([[0]])).item())
    """
    assert run_python(script) == "30.0"  # max(2, 0) * 3 * 5


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_one_graph_serves_any_experts(mode):
    counter = CompileCounterWithBackend("aot_eager")
    layer = compiled(lambda *arguments: moeops.layer(*arguments), counter)
    others = [make_experts(), copy.copy(make_experts()), copy.deepcopy(make_experts())]
    gc.collect()
    with mode():
        for experts in others:
            inputs = routed()
            assert_same(layer(experts, *inputs), moeops.layer(experts, *inputs))
    assert counter.frame_count == 1


@pytest.mark.filterwarnings("ignore:Dynamo")
def test_experts_may_be_made_inside_a_function_whose_graph_may_break():
    def run(x, down):
        experts = moeops.Experts(moeops.Bank(up=x[None], down=down), activation="relu2")
        return moeops.layer(experts, x, torch.tensor([[0]]))

    fast = torch.compile(run, backend="aot_eager")
    for value in (1.0, 2.0, 3.0):
        assert fast(torch.ones(1, 1), torch.full((1, 1, 1), value)).item() == value


def test_every_option_and_any_number_of_tokens():
    experts, expert_map = make_experts(), torch.tensor([3, -1, 0, 1])

    def steps(x, ids, weights, total):
        y = moeops.layer(experts, x, ids, expert_map=expert_map, precision="exact")
        moeops.layer(experts, y, ids, weights, out=y, weigh_inputs=True)
        return moeops.layer(experts, y, ids, weights, out=total, accumulate=True)

    fast = compiled(steps)
    for tokens in (3, 7, 9):
        inputs, total = routed(tokens), torch.randn(tokens, HIDDEN).bfloat16()
        expected = steps(*inputs, total.clone())
        assert fast(*inputs, total) is total
        assert_same(total, expected)


def test_bad_arguments_are_still_refused():
    experts, (x, ids, weights) = make_experts(), routed()
    layer = compiled(lambda *a, **k: moeops.layer(*a, **k))
    with refused("INDEX", "the layer has 4 experts"):
        layer(experts, x, ids + 4, weights)
    # With fullgraph, the compiler quotes what is raised while it traces.
    with pytest.raises(RuntimeError, match="no out to add to"):
        layer(experts, x, ids, weights, accumulate=True)
    with pytest.raises(RuntimeError, match="x requires grad"):
        layer(experts, x.requires_grad_(), ids, weights)


@pytest.mark.parametrize(("family", "format"), [("gpt_oss", None), ("mixtral", "q4_0")])
def test_a_model_is_one_graph(family, format):
    model = make_model(family, num_hidden_layers=1)
    if format:
        quantize_experts(model, format, progress=False)
    assert error(logits(compiled(model, "eager")), logits(model)) < 1e-6


@pytest.mark.parametrize("format", [None, "q8_0"])
def test_one_graph_serves_every_layer_and_copy(format):
    modules = [one_module(seed=seed) for seed in range(2)]
    for module in modules * bool(format):
        quantize_experts(module, format, progress=False)
    modules = [copy.deepcopy(modules[0]), pickle.loads(pickle.dumps(modules[1])), modules[1]]
    gc.collect()
    counter = CompileCounterWithBackend("aot_eager")
    call = compiled(lambda module, *inputs: module(*inputs), counter)
    with torch.inference_mode():
        for module in modules:
            inputs = routed()
            assert_same(call(module, *inputs), module(*inputs))
    assert counter.frame_count == 1


@torch.no_grad()
def test_a_compiled_module_follows_changes():
    module, inputs = one_module("gpt_oss"), routed()
    other = one_module()
    call = compiled(lambda module: module(*inputs))
    for target, change in [
        (module, lambda: module.down_proj.neg_()),
        (module, lambda: setattr(module, "limit", 0.5)),
        (module, lambda: setattr(module, "limit", 0.25)),
        (other, lambda: setattr(other, "act_fn", ACT2FN["relu"])),
        (other, lambda: quantize_experts(other, "q4_0", progress=False)),
        (other, lambda: set_precision(other, "exact")),
    ]:
        before = call(target)
        change()
        assert_same(call(target), target(*inputs))
        assert not torch.equal(call(target), before)


@torch.no_grad()
def test_modules_outside_a_model():
    config = make_config(experts_implementation="moeops")
    first, second, third = (randomize(MixtralExperts(config)) for _ in range(3))
    second.act_fn = ACT2FN["relu"]
    inputs = routed()

    def difference(left, right):
        return left(*inputs) - right(*inputs)

    fast = compiled(difference)
    for pair in (first, second), (second, third):
        assert_same(fast(*pair), difference(*pair))


def test_with_autograd_on_only_a_gradient_fails():
    module, inputs = one_module(), routed()
    out = compiled(module)(*inputs)
    assert_same(out, module(*inputs))
    with pytest.raises(RuntimeError, match="no backward pass"):
        out.sum().backward()
    with pytest.raises(RuntimeError, match="no backward pass"):
        torch.compile(module.train(), backend="aot_eager")(*inputs)


@pytest.mark.parametrize("pre_dispatch", [False, True])
@torch.no_grad()
def test_a_tracer_records_the_layer_and_refuses_other_ops(pre_dispatch):
    experts, module = make_experts(), next(iter(experts_of(make_model()).values()))
    module.requires_grad_(False)
    for function in (lambda *a: 2 * moeops.layer(experts, *a), lambda *a: 2 * module(*a)):
        graph, others = make_fx(function, pre_dispatch=pre_dispatch)(*routed()), routed()
        assert torch.equal(graph(*others), function(*others))
    project = partial(moeops.project, np.ones((2, HIDDEN), np.float32))
    with refused("UNSUPPORTED", "x is being traced"):
        make_fx(lambda x: project(x), pre_dispatch=pre_dispatch)(routed()[0])
