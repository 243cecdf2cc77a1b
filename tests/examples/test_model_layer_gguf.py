"""examples/run.sh model.gguf, on tiny files that the gguf package writes."""

import re
import struct
from pathlib import Path

import gguf
import moeops
import numpy as np
import pytest
from gguf import GGMLQuantizationType as Type
from moeops.transformers import CheckpointError
from package_support import normal

E, H, WIDTH = 4, 64, 32
SHAPES = {"gate_up": (2 * WIDTH, H), "gate": (WIDTH, H), "up": (WIDTH, H), "down": (H, WIDTH)}
GATE, UP, DOWN = (f"blk.0.ffn_{projection}_exps.weight" for projection in ("gate", "up", "down"))


def stacks(layer=0, bias=False, scale=False, **types):
    """Tensors by name, each as its values and its type."""
    tensors = {}
    types = types or {"gate": Type.Q4_0, "up": Type.Q5_1, "down": Type.Q8_0}
    for seed, (projection, type) in enumerate(types.items()):
        name, shape = f"blk.{layer}.ffn_{projection}_exps", (E, *SHAPES[projection])
        tensors[f"{name}.weight"] = normal(*shape, seed=10 * layer + seed), type
        if bias:
            tensors[f"{name}.bias"] = normal(*shape[:2], seed=seed), Type.F32
        if scale:
            tensors[f"{name}.scale"] = 1 + normal(E, seed=seed), Type.F32
    return tensors


def plain(*names):
    return {name: (normal(2, H), Type.F32) for name in names}


def write(tensors, architecture="llama", keys=None, name="m.gguf", **options):
    writer = gguf.GGUFWriter(name, architecture, **options)
    for key, value in ({"expert_used_count": 2} if keys is None else keys).items():
        writer.add_key_value(f"{architecture}.{key}", value, gguf.GGUFValueType.get_type(value))
    writer.add_token_list(["a", "bc"])
    writer.add_token_types([1, 1])
    for tensor, (values, type) in tensors.items():
        writer.add_tensor(tensor, gguf.quantize(values, type), raw_dtype=type)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return Path(name)


def retype(path, name, number):
    """The writer takes only the types that it knows."""
    tensors = gguf.GGUFReader(path, "r+").tensors
    next(tensor for tensor in tensors if tensor.name == name).field.parts[4][0] = number


@pytest.fixture
def run(report):
    return lambda command="m.gguf": report(command)


def figures(output, label):
    """As stored, and packed."""
    return [float(x) for x in re.findall(r"\d[\d.e+-]*", re.search(f"{label} (.*)", output)[1])]


def untimed(output):
    return output.partition("speed")[0]


def test_the_report(run):
    write(stacks())
    output = run()
    # Blocks of 32 take 18, 24 and 34 bytes: 76 * 8 / 96 bits a weight.
    assert output.startswith("layer 0 4 experts, hidden size 64, width 32, top 2\n")
    assert "stored Q4_0, Q5_1, Q8_0: 0.02 MB, 6.33 bits a weight\n" in output
    assert all(0 < error < 1e-6 for error in figures(output, "error, exact"))
    assert all(0 < error < 2e-2 for error in figures(output, "error, fast"))
    assert all(min(figures(output, f"speed T = {count}")) > 0 for count in (1, 32, 512))


def swiglu(gate, up):
    return gate / (1 + np.exp(-gate)) * up


def geglu(gate, up):
    return gate / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (gate + 0.044715 * gate**3))) * up


def clamped(gate, up):
    gate = np.minimum(gate, 7)
    return gate / (1 + np.exp(-1.702 * gate)) * (np.clip(up, -7, 7) + 1)


def reglu(gate, up):
    return np.maximum(gate, 0) * up


def relu2(up):
    return np.maximum(up, 0) ** 2


@pytest.mark.parametrize(
    ("architecture", "tensors", "activation"),
    [
        ("llama", stacks(), swiglu),
        ("llama", stacks(gate=Type.F32, up=Type.F16, down=Type.BF16), swiglu),
        ("qwen35moe", stacks(gate_up=Type.Q4_1, down=Type.Q5_0), swiglu),
        ("gemma4", stacks(gate_up=Type.BF16, down=Type.Q8_0), geglu),
        ("gpt-oss", stacks(bias=True, gate=Type.MXFP4, up=Type.MXFP4, down=Type.MXFP4), clamped),
        ("minimax-m3", stacks(), clamped),
        ("smallthinker", stacks(bias=True, scale=True), reglu),
        ("gemma4", stacks(scale=True, gate_up=Type.Q8_0, down=Type.Q8_0), geglu),
        ("nemotron_h_moe", stacks(up=Type.Q8_0, down=Type.Q4_0), relu2),
    ],
)
def test_the_layer_is_the_files(experts_in, run, architecture, tensors, activation):
    path = write(tensors, architecture)
    assert "speed" in run()
    decoded = {
        t.name: gguf.dequantize(t.data, t.tensor_type) for t in gguf.GGUFReader(path).tensors
    }

    def project(projection, x):
        name = f"blk.0.ffn_{projection}_exps"
        bias = decoded[f"{name}.bias"][3] if f"{name}.bias" in decoded else 0
        scale = decoded[f"{name}.scale"][3] if f"{name}.scale" in decoded else 1
        return scale * (x @ decoded[f"{name}.weight"][3].T.astype(np.float64)) + bias

    x = 40 * normal(5, H)  # large enough to be clamped
    inner = [p for p in ("gate_up", "gate", "up") if f"blk.0.ffn_{p}_exps.weight" in tensors]
    projected = np.hstack([project(projection, x) for projection in inner])
    wanted = project("down", activation(*np.hsplit(projected, projected.shape[1] // WIDTH)))
    out = moeops.layer(experts_in(path), x, np.full((5, 1), 3), precision="exact")
    np.testing.assert_allclose(out, wanted, atol=1e-5 * np.abs(wanted).max())


@pytest.mark.parametrize("factor", [1.001, np.nan])
def test_an_error_beyond_the_bound_fails(refuses, monkeypatch, factor):
    right = moeops.layer

    def wrong(experts, *batch, **options):
        out = right(experts, *batch, **options)
        return out * factor if experts.banks[0].down.format == "packed" else out

    monkeypatch.setattr(moeops, "layer", wrong)
    write(stacks())
    refuses("differ from the reference")


def test_weights_of_zero_and_of_nan(run, refuses):
    write(stacks() | {GATE: (np.zeros((E, WIDTH, H), np.float32), Type.F32)})
    assert figures(run(), "error, fast") == [0, 0]
    write(stacks() | {GATE: (np.full((E, WIDTH, H), np.nan, np.float32), Type.F32)})
    refuses("NaN or infinity")


def test_choosing_the_layer(run, refuses):
    write(plain("blk.0.ffn_down.weight") | stacks(10) | stacks(2), "deepseek2")
    assert run().startswith("layer 2 ")
    for command in ("--layer 10 m.gguf --top-k 3", "--top-k=3 m.gguf --layer 10"):
        assert re.match("layer 10 .* top 3\ntensors blk.10", run(command))
    refuses("no experts in layer 0", "m.gguf --layer 0")


def test_choosing_top_k(run, refuses):
    write(stacks(1), keys={"expert_used_count": [1, 3]})
    assert "top 3\n" in run()
    refuses("top-k is 5, but must be from 1 to the 4 experts", "m.gguf --top-k 5")
    write(stacks(), keys={"expert_used_count": 8})
    refuses("top-k is 8")


def test_the_activation_goes_with_the_architecture(run, refuses):
    write(stacks(), "step35", {"swiglu_clamp_exp": [7.0]})
    assert "activation swiglu, limit 7, limit_after True\n" in run()
    write(stacks(), "nomic-bert-moe")
    refuses("lacks the model's activation, gelu")


@pytest.mark.parametrize("small_first_shard", [False, True])
def test_any_part_finds_the_others(run, small_first_shard):
    write(stacks())
    whole = untimed(run())
    write(stacks(), split_max_tensors=1, small_first_shard=small_first_shard)
    parts = sorted(map(str, Path().glob("m-*")))
    assert len(parts) == 3 + small_first_shard
    for command in (*parts, " ".join(parts), f"{parts[0]} ../{Path.cwd().name}/{parts[1]}"):
        assert untimed(run(command)) == whole


def test_bad_parts(refuses):
    write(stacks())
    write(stacks(), split_max_tensors=1)
    first, second, third = sorted(Path().glob("m-*"))
    refuses(f"m.gguf is not a part of {first}", f"{first} m.gguf")
    third.write_bytes(third.read_bytes()[:-1])
    refuses(f"cannot read GGUF's {DOWN}", str(first))
    third.write_bytes(second.read_bytes())
    refuses(f"{third} does not say that it is part 3", str(first))
    first.rename("renamed.gguf")
    refuses(f"the model has 3 parts; missing: {first}$", str(second))
    refuses("one of 3 parts, .* -NNNNN-of-00003.gguf", "renamed.gguf")


def test_a_file_cut_anywhere_is_refused(experts_in, run):
    path = write(stacks())
    whole, header = path.read_bytes(), gguf.GGUFReader(path).data_offset
    for size in (*range(header + 2), len(whole) // 2, len(whole) - 1):
        path.write_bytes(whole[:size])
        with pytest.raises(CheckpointError, match=r"damaged|cannot read GGUF's"):
            experts_in(path)


def test_files_that_are_not_gguf(refuses):
    path = Path("m.gguf")
    refuses("No such file.*m.gguf")
    refuses("has no .safetensors file", ".")
    path.write_text("<html>" * 9)
    refuses("not a GGUF file: it starts with b'<htm")
    path.write_bytes(b"GGUF" + struct.pack("<IQQ", 9, 0, 0))
    refuses("not a little-endian version 2 or 3")
    write(plain("output.weight"), endianess=gguf.GGUFEndian.BIG)
    refuses("not a little-endian")


def test_a_damaged_header_gives_no_traceback(experts_in, run):
    path = write(stacks(bias=True))
    whole = path.read_bytes()
    refused = 0
    for at in range(int(gguf.GGUFReader(path).data_offset)):
        path.write_bytes(whole[:at] + b"\xff" + whole[at + 1 :])
        try:
            experts_in(path)
        except (CheckpointError, moeops.MoeError):
            refused += 1
    assert refused > 400


def test_missing_and_misshapen_tensors(refuses):
    write(plain("blk.0.ffn_up.weight", "blk.0.ffn_down.weight"))
    refuses("found no experts")
    write(stacks(gate=Type.F32, up=Type.F32))
    refuses("has only gate and up")
    write(stacks() | {UP: (normal(E, 3 * WIDTH, H), Type.F32)})
    refuses("up.*96")


def test_unknown_types_matter_only_in_the_layer(run, refuses):
    path = write(stacks() | plain("output.weight"), name="extensionless")
    retype(path, "output.weight", 999)
    assert "speed" in run(path.name)
    retype(write(stacks()), UP, 999)
    refuses(f"cannot read GGUF's {UP}.*999")
