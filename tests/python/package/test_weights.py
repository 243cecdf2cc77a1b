"""Weight, Bank and Experts, and the memory that they borrow."""

import copy
import dataclasses
import gc
import math
import pickle
import weakref

import moeops
import numpy as np
import pytest
import torch
from moeops import Bank, Experts, Weight
from numpy.testing import assert_allclose
from package_support import both_libraries, hand_made, normal, refused


def run(experts):
    return moeops.layer(experts, np.float32([[2, 3]]), np.array([[0, 1]]))[0].tolist()


def parameter(values, dtype):
    return torch.nn.Parameter(torch.tensor(np.array(values, dtype)))


@both_libraries
@pytest.mark.parametrize("shape", [(3, 8, 256), (8, 256)])
@pytest.mark.parametrize(("format", "error"), [("WINT2", 0.15), ("q4_0", 0.01), ("q8_0", 1e-4)])
def test_quantize_and_back(array, shape, format, error):
    source = array(normal(*shape))
    weight = moeops.quantize(source, format)
    back = moeops.dequantize(weight)
    assert (weight.format, weight.shape) == (format.lower(), shape)
    assert type(weight.data) is type(back) is type(source)
    assert ((back - source) ** 2).sum() < error * (source**2).sum()


def test_importance_lowers_the_error_where_it_is_high():
    source = normal(32, 256)
    importance = np.where(np.arange(256) % 4 == 0, 100, 1).astype(np.float32)
    plain, weighted = (
        ((moeops.dequantize(moeops.quantize(source, "wint2", importance=i)) - source)[:, ::4] ** 2)
        for i in (None, importance)
    )
    assert weighted.sum() < 0.5 * plain.sum()


@pytest.mark.parametrize(
    ("format", "stored"),
    [
        ("dense", (8, 512)),
        ("wint2", (128, 8)),
        ("wint2_cutlass", (128, 8)),
        ("wint4", (4, 512)),
        ("q8_0", (8, 16 * 34)),
        ("q4_0", (8, 16 * 18)),
        ("q4_k", (8, 2 * 144)),
        ("q6_k", (8, 2 * 210)),
        ("mxfp4", (8, 16 * 17)),
    ],
)
def test_shape_of_every_format(format, stored):
    weight = Weight(format, np.zeros((3, *stored), np.uint8), bias=np.zeros((3, 8), np.float32))
    assert weight.shape == (3, 8, 512)
    assert weight.nbytes == 3 * math.prod(stored) + 3 * 8 * 4


def test_dequantize_a_block():
    # The scale is 0.5 in float16, and the 32 bytes after it are signed.
    block = np.float16(0.5).tobytes() + np.arange(-16, 16, dtype=np.int8).tobytes()
    out = moeops.dequantize(Weight("q8_0", np.frombuffer(block, np.uint8)[None]), dtype=np.float16)
    assert out.dtype == np.float16
    assert out.tolist() == [[n / 2 for n in range(-16, 16)]]


def test_bad_weights():
    with refused("ARGUMENT", "format is 'q3', but must be one of: DENSE, WINT2"):
        moeops.quantize(normal(2, 32), "q3")
    with refused("UNSUPPORTED", "Q4_K, which has no quantizer"):
        moeops.quantize(normal(2, 256), "q4_k")
    with refused("SHAPE", "k is 33, but Q4_0 needs a multiple of 32"):
        moeops.quantize(normal(2, 33), "q4_0")
    with refused("SHAPE", "weight.data has 19 bytes a row"):
        moeops.dequantize(Weight("q4_0", np.zeros((2, 19), np.uint8)))
    with pytest.raises(TypeError, match=r"weight\.data is of type NoneType"):
        moeops.dequantize(Weight("dense", None))
    with pytest.raises(dataclasses.FrozenInstanceError):
        Weight("dense", normal(2, 2)).format = "q4_0"


@pytest.mark.parametrize(
    ("settings", "wanted"),
    # gate = 2 and up = 3.
    [
        ({}, 2 / (1 + math.exp(-2)) * 3),
        ({"alpha": 2, "limit": 1.5, "up_offset": 1}, 1.5 / (1 + math.exp(-3)) * 2.5),
        ({"activation": "geglu"}, (1 + math.tanh(math.sqrt(2 / math.pi) * (2 + 0.044715 * 8))) * 3),
        ({"activation": "relu2"}, 9),
    ],
)
def test_activations_and_bias_survive_copying(settings, wanted):
    gate = None if settings.get("activation") == "relu2" else np.float32([[2]])
    down = Weight("dense", np.float32([[1]]), bias=np.float32([10]))
    experts = Experts(Bank(gate=gate, up=np.float32([[3]]), down=down), **settings)
    for each in experts, copy.deepcopy(experts), pickle.loads(pickle.dumps(experts)):
        out = moeops.layer(each, np.float32([[1]]), np.array([[0]]))
        assert_allclose(out, [[wanted + 10]], rtol=1e-6)


def test_experts_are_numbered_through_the_banks():
    bank = hand_made(np.array)
    experts = Experts(Bank(bank.gate_up[e], down=bank.down[e]) for e in (1, 0, 0))
    assert (experts.num_experts, experts.hidden_size, len(experts.banks)) == (3, 2, 3)
    assert_allclose(moeops.layer(experts, np.float32([[2, 3]]), np.array([[0]])), [[0, 60]])


def test_bad_banks():
    bank = hand_made(np.array)
    with refused("ARGUMENT", "bank_count is 0"):
        Experts([])
    with refused("ARGUMENT", r"banks\[1\].down.data is required"):
        Experts([bank, Bank(bank.gate_up)])
    with refused("SHAPE", r"banks\[0\].down.data has strides"):
        Experts(Bank(bank.gate_up, down=bank.down[::-1]))
    for banks in None, [bank.down], Bank(bank.gate_up, down=[[1]]):
        with pytest.raises(TypeError, match=r"moe_experts_create: banks.* is of type"):
            Experts(banks)
    with pytest.raises(TypeError, match="experts is of type Bank, but must be an Experts"):
        run(bank)


@both_libraries
def test_weights_are_borrowed_and_deep_copies_are_not(array):
    bank = hand_made(array)
    experts = Experts(bank)
    shallow, deep = copy.copy(experts), copy.deepcopy(experts)
    bank.down[0] *= 2
    assert_allclose([run(experts), run(shallow), run(deep)], [[120, 60], [120, 60], [60, 60]])


def test_a_read_only_mapping_works(tmp_path):
    bank = hand_made(np.array)
    np.save(tmp_path / "down.npy", bank.down)
    experts = Experts(Bank(bank.gate_up, down=np.load(tmp_path / "down.npy", mmap_mode="r")))
    assert_allclose(run(experts), [60, 60])


@pytest.mark.parametrize("wrap", [lambda a: a, torch.from_numpy], ids=["numpy", "torch"])
def test_weights_live_exactly_as_long_as_the_experts(wrap):
    bank = hand_made(np.array)
    down = weakref.ref(bank.down)
    experts = Experts(Bank(bank.gate_up, down=wrap(bank.down)))
    del bank
    gc.collect()
    assert down() is not None
    assert_allclose(run(experts), [60, 60])
    del experts
    assert down() is None


def test_rebinding_a_parameter_leaves_the_old_memory_alive():
    bank = hand_made(parameter)
    experts = Experts(bank)
    storage = weakref.ref(bank.down.untyped_storage())
    bank.down.data = torch.zeros(1)
    gc.collect()
    assert storage() is not None
    assert_allclose([run(experts), run(copy.deepcopy(experts))], [[60, 60]] * 2)


def test_experts_follow_a_storage_that_moves():
    bank = hand_made(parameter)
    experts = Experts(bank)
    bank.down.share_memory_().detach().mul_(2)
    assert_allclose(run(experts), [120, 120])


def test_a_freed_storage_is_refused():
    bank = hand_made(parameter)
    experts = Experts(bank)
    bank.down.untyped_storage().resize_(0)
    with refused("ARGUMENT", r"banks\[0\].down.data needs 16 bytes, but its storage holds 0"):
        run(experts)


def test_ggml_weight_views_the_start_of_the_memory():
    memory = np.zeros(1000, np.uint8)
    # Type 8 is Q8_0, with 34 bytes for 32 inputs, and type 1 is F16.
    blocks = moeops.ggml_weight(8, memory, (2, 3, 64))
    assert (blocks.format, blocks.shape, blocks.data.shape) == ("q8_0", (2, 3, 64), (2, 3, 68))
    assert blocks.data.ctypes.data == memory.ctypes.data
    floats = moeops.ggml_weight(1, memory, (5, 100))
    assert (floats.format, floats.shape, floats.data.dtype) == ("dense", (5, 100), np.float16)

    with refused("SHAPE", "takes 1000 bytes, but memory has 999"):
        moeops.ggml_weight(1, memory[1:], (5, 100))
    with refused("SHAPE", r"shape is \[32\]"):
        moeops.ggml_weight(8, memory, (32,))
    with refused("UNSUPPORTED", "type is 999"):
        moeops.ggml_weight(999, memory, (1, 32))
    for unfit in (memory[::2], memory.view(np.int8), memory.reshape(2, 500)):
        with refused("ARGUMENT", "memory must be uint8"):
            moeops.ggml_weight(8, unfit, (1, 32))
    with pytest.raises(TypeError, match="a NumPy array"):
        moeops.ggml_weight(8, torch.from_numpy(memory), (1, 32))
