"""pack, unpack, Experts(pack=True), and copies of what they make."""

import copy
import dataclasses
import gc
import io
import pickle
import weakref
from pathlib import Path

import moeops
import numpy as np
import pytest
import torch
from moeops import Bank, Experts, Weight
from numpy.testing import assert_allclose, assert_array_equal
from package_support import (
    FORMATS,
    assert_same_weight,
    both_libraries,
    hand_made,
    normal,
    random_weight,
    refused,
    run_python,
)

MAGIC = b"moe-pack"
HUGE_PAGE = 2 << 20
HUGE_PAGES = Path("/sys/kernel/mm/transparent_hugepage")


def run(experts):
    return moeops.layer(experts, np.float32([[2, 3]]), np.array([[0, 1]]))[0].tolist()


def with_bias(array):
    """Both experts run, so the biases add (1 + 3, 2 + 4) to hand_made's (60, 60)."""
    bank = hand_made(array)
    return Bank(bank.gate_up, down=Weight("dense", bank.down, bias=array([[1, 2], [3, 4]], "f4")))


def address(array):
    return np.asarray(array).ctypes.data


def torch_save(value):
    torch.save(value, file := io.BytesIO())
    return file.getvalue()


STORES = pytest.mark.parametrize(
    ("dump", "load"),
    [
        (pickle.dumps, pickle.loads),
        (torch_save, lambda content: torch.load(io.BytesIO(content), weights_only=False)),
    ],
    ids=["pickle", "torch.save"],
)


@both_libraries
@pytest.mark.parametrize("experts", [(), (1,), (3,)], ids=str)
@pytest.mark.parametrize("format", FORMATS)
def test_packing_loses_nothing(array, format, experts):
    weight = random_weight(array, format, experts)
    packed = moeops.pack(weight)
    assert (packed.format, packed.shape) == ("packed", (*experts, 24, 256))
    assert packed.bias is weight.bias
    assert type(packed.data) is type(weight.data)
    assert address(packed.data) % 64 == 0
    lines = 8 * 24 * max(experts, default=1) * format.startswith("wint2")  # 8 bytes an output
    assert weight.nbytes < packed.nbytes <= 1.06 * weight.nbytes + 64 + lines
    assert "format='packed'" in repr(packed)
    assert_array_equal(moeops.dequantize(packed), moeops.dequantize(weight), strict=True)
    assert_same_weight(moeops.unpack(packed), weight)
    assert_same_weight(moeops.unpack(moeops.pack(packed)), weight)


def test_each_array_keeps_its_own_axes():
    weight = moeops.quantize(normal(8, 192), "wint2")
    weight = dataclasses.replace(weight, code_zp=weight.code_zp[None], super_scale=None)
    packed = dataclasses.replace(moeops.pack(weight), bias=None)
    assert_same_weight(moeops.unpack(packed), weight)


def test_a_bare_parameter_is_a_dense_weight():
    source = torch.nn.Parameter(torch.tensor(normal(2, 5, 7)).bfloat16().mT)
    plain = moeops.unpack(moeops.pack(source))
    assert plain.format == "dense"
    assert torch.equal(plain.data, source)


def test_every_op_takes_packed_weights():
    plain = [moeops.quantize(normal(2, n, 64), "wint2") for n in (128, 64)]
    gate_up, down = map(moeops.pack, plain)
    x, ends = 8 * normal(3, 64), np.array([1, 3])
    wanted = moeops.wint2_expert_ffn(*plain, x, ends, precision="exact")
    experts = Experts(Bank(gate_up, down=down))
    for out in (
        moeops.wint2_expert_ffn(gate_up, down, x, ends, precision="exact"),
        moeops.expert_ffn(experts, x, ends, precision="exact"),
        moeops.layer(experts, x, np.array([[0], [1], [1]]), precision="exact"),
    ):
        assert np.linalg.norm(out - wanted) < 1e-5 * np.linalg.norm(wanted)


def test_bad_weights():
    packed = moeops.pack(normal(4, 32))
    with refused("SHAPE", "^moe_pack: weight.data has 19 bytes a row"):
        moeops.pack(Weight("q4_0", np.zeros((2, 19), np.uint8)))
    with refused("ARGUMENT", "^moe_unpack: packed.format is DENSE, but must be PACKED"):
        moeops.unpack(Weight("dense", normal(4, 32)))
    with refused("ARGUMENT", "^moe_dequantize: weight.data was not written by moe_pack"):
        moeops.dequantize(Weight("packed", np.zeros(1000, np.uint8)))
    with refused("SHAPE", "has 100 bytes, but the packed weight takes 576"):  # 64 + 4 * 32 * 4
        moeops.unpack(Weight("packed", packed.data[:100]))
    with refused("UNSUPPORTED", "PACKED"):
        moeops.quantize(normal(4, 32), "packed")
    with refused("ARGUMENT", r"^moe_experts_create: banks\[0\].down.data is required"):
        Experts(Bank(normal(2, 2)), pack=True)
    with pytest.raises(TypeError, match="moe_pack: weight is of type list"):
        moeops.pack([[1.0]])
    with pytest.raises(TypeError, match="pack is of type str, but must be a bool"):
        Experts(hand_made(np.array), pack="no")


def test_a_failed_allocation():
    huge = np.broadcast_to(np.zeros(1 << 20, np.float32), (1 << 10, 1 << 20, 1 << 20))  # 4 PiB
    with refused("MEMORY", r"moe_pack: cannot allocate \d+ bytes for the packed weights"):
        moeops.pack(huge)
    with refused("MEMORY", r"moe_experts_create: cannot allocate \d+ bytes"):
        Experts(Bank(up=huge, down=huge), activation="relu2", pack=True)


@both_libraries
def test_the_originals_may_be_overwritten(array):
    bank = with_bias(array)
    experts = Experts(bank, pack=True)
    for original in bank.gate_up, bank.down.data, bank.down.bias:
        original[...] = 0
    assert_allclose(run(experts), [64, 66])
    assert_allclose(run(Experts(experts.banks)), [64, 66])


@pytest.mark.parametrize("wrap", [lambda a: a, torch.from_numpy], ids=["numpy", "torch"])
def test_the_originals_are_let_go(wrap):
    originals = []

    def array(values, dtype):
        originals.append(weakref.ref(original := np.array(values, dtype)))
        return wrap(original)

    experts = Experts(with_bias(array), pack=True)
    gc.collect()
    assert [original() for original in originals] == [None] * 3
    assert_allclose(run(experts), [64, 66])


def test_packed_experts_describe_themselves():
    bank = hand_made(np.array)
    experts = Experts([bank, Bank(bank.gate_up[0], down=bank.down[0])], pack=True)
    assert repr(experts) == "<moeops.Experts: 3 of hidden size 2>"
    downs = [(bank.down.format, bank.down.shape) for bank in experts.banks]
    assert downs == [("packed", (2, 2, 1)), ("packed", (2, 1))]


def asks_for_huge_pages(place):
    inside = False
    for line in Path("/proc/self/smaps").read_text().splitlines():
        first, *rest = line.split()
        if not first.endswith(":"):
            inside = place in range(*(int(end, 16) for end in first.split("-")))
        elif inside and first == "VmFlags:":
            return "hg" in rest
    raise LookupError(place)


@pytest.mark.skipif(not HUGE_PAGES.exists(), reason="the system has no huge pages")
@both_libraries
def test_only_whole_pages_are_huge(array):
    packed = moeops.pack(array(normal(768, 1024)))  # 3 MiB and a header
    start = address(packed.data)
    assert start % HUGE_PAGE == 0
    assert [asks_for_huge_pages(start + i) for i in (HUGE_PAGE - 1, HUGE_PAGE)] == [True, False]


@pytest.mark.skipif(not HUGE_PAGES.exists(), reason="the system has no huge pages")
@both_libraries
def test_small_banks_share_huge_pages(array):
    bank = Bank(array(normal(130, 65)), down=array(normal(65, 65)))  # 50 kB
    banks = Experts([bank] * 50, pack=True).banks
    starts = [address(weight.data) for bank in banks for weight in (bank.gate_up, bank.down)]
    assert {start % 64 for start in starts} == {0}
    assert asks_for_huge_pages(starts[0])
    assert asks_for_huge_pages(starts[79])


@pytest.mark.parametrize(("rows", "count"), [(16, 256), (4096, 1)])
def test_packing_takes_the_memory_of_one_copy(rows, count):
    script = f"""
        import moeops, numpy, pathlib
        def peak():
            return int(pathlib.Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
        source = numpy.ones(({rows}, 4096), "float32")
        before = peak()
        packed = [moeops.pack(source) for _ in range({count})]
        print((peak() - before) / 1024)
    """
    assert 60 < float(run_python(script)) < 72  # 4096 * 4096 * 4 bytes are 64 MiB


@both_libraries
@STORES
def test_a_stored_weight_is_plain_and_comes_back_packed(array, dump, load):
    weight = random_weight(array, "wint2", ())
    content = dump(moeops.pack(weight))
    assert MAGIC not in content
    assert load(content).format == "packed"
    assert_same_weight(moeops.unpack(load(content)), weight)
    assert_same_weight(load(dump(weight)), weight)


def test_torch_loads_a_packed_weight_with_two_safe_globals():
    weight = moeops.quantize(torch.arange(64.0).reshape(2, 32), "q8_0")
    with torch.serialization.safe_globals([Weight, moeops.pack]):
        loaded = torch.load(io.BytesIO(torch_save(moeops.pack(weight))))
    assert_same_weight(moeops.unpack(loaded), weight)


@both_libraries
@STORES
def test_stored_experts_are_plain_and_come_back_as_they_were(array, dump, load):
    bank = with_bias(array)
    for experts, formats in (
        (Experts(bank, pack=True), ("packed", "packed")),
        (Experts(Bank(bank.gate_up, down=moeops.pack(bank.down))), ("dense", "packed")),
    ):
        assert MAGIC not in dump(experts)
        for twin in load(dump(experts)), copy.deepcopy(experts):
            (own,) = twin.banks
            assert (own.gate_up.format, own.down.format) == formats
            assert address(own.down.data) != address(experts.banks[0].down.data)
            assert_allclose(run(twin), [64, 66])


@both_libraries
def test_only_a_deep_copy_stands_alone(array):
    weight = random_weight(array, "q4_0", ())
    packed = moeops.pack(copy.deepcopy(weight))
    shallow, deep = copy.copy(packed), copy.deepcopy(packed)
    assert shallow.data is packed.data
    packed.data[...] = packed.bias[...] = 0
    assert_same_weight(moeops.unpack(deep), weight)


def test_a_spawned_process_shares_packed_tensors(tmp_path):
    script = tmp_path / "spawn.py"
    script.write_text("""
import moeops, torch
def work(experts, weight, out):
    out[0] = moeops.layer(experts, torch.ones(1, 1), torch.tensor([[0]]))
    out[1] = moeops.project(weight, torch.ones(1, 1))
if __name__ == "__main__":
    three, out = torch.tensor([[3.0]]), torch.zeros(2)
    experts = moeops.Experts(moeops.Bank(up=three, down=three), activation="relu2", pack=True)
    weight = moeops.pack(three)
    spawn = torch.multiprocessing.get_context("spawn")
    child = spawn.Process(target=work, args=(experts, weight, out))
    child.start()
    child.join()
    print(out.tolist(), weight.data.is_shared(), experts.banks[0].up.data.is_shared())
""")
    printed = run_python(f"import runpy; runpy.run_path({str(script)!r}, run_name='__main__')")
    assert printed == "[27.0, 3.0] True True"  # 3^2 * 3, and 3
