"""Which arrays and scalars are taken, and how the others are refused."""

import pickle
import tracemalloc

import ml_dtypes
import moeops
import numpy as np
import pytest
import torch
from package_support import both_libraries, hand_made, normal, refused
from torch._subclasses import FakeTensorMode
from torch.autograd import forward_ad

FLOATS = ["float32", "float16", "bfloat16", "float64", "float8_e4m3fn", "float8_e5m2"]


def read(x):
    return moeops.convert(x, "float64")


def fill(out):
    """Writes 7 all over a float32 array of four elements or fewer."""
    x = np.zeros(out.shape, np.float32)
    return moeops.masked_scatter(x, np.array(True), np.float32([7] * 4), out=out)


@pytest.mark.parametrize("name", FLOATS)
def test_float_dtypes(name):
    values = [0.5, -3, 448]
    for x, dtype in [
        (np.float32(values), np.dtype(getattr(ml_dtypes, name, name))),
        (torch.tensor(values), getattr(torch, name)),
    ]:
        for asked in dtype, name.upper():
            converted = moeops.convert(x, asked)
            assert converted.dtype == dtype
            assert converted.tolist() == read(converted).tolist() == values


@both_libraries
@pytest.mark.parametrize("name", ["int8", "uint8", "int16", "int32", "int64", "bool"])
def test_other_dtypes(array, name):
    tokens = array([0, 1, 1], name)
    rows, _ = moeops.token_permute(tokens, array([2, 0, 1]))
    assert (rows.dtype, rows.tolist()) == (tokens.dtype, [1, 1, 0])


@pytest.mark.parametrize(
    "x",
    [
        *(np.zeros(2, d) for d in ["uint16", "complex64", "O", "M8[s]", "f4,f4", "U1"]),
        np.zeros(2, ml_dtypes.float8_e4m3),
        torch.zeros(2, dtype=torch.complex64),
        torch.zeros(2, dtype=torch.float8_e4m3fnuz),
    ],
    ids=lambda x: str(x.dtype),
)
def test_unknown_dtypes(x):
    with refused("DTYPE", "moe_convert: in is .*, but must be one of: float32"):
        read(x)
    with refused("DTYPE", "moe_convert: dtype is .*, but must be one of: float32"):
        moeops.convert(normal(2), x.dtype)


@both_libraries
def test_strided_views(array):
    x = array(normal(4, 6))
    for view in x.T, x[1:, ::2], x[:, 3], x[2, 3, ...], x[:0], x[:, None, :1]:
        assert read(view).tolist() == view.tolist()
    fill(x[::2, 1::3].T)
    assert np.argwhere(np.asarray(x) == 7).tolist() == [[0, 1], [0, 4], [2, 1], [2, 4]]


@pytest.mark.parametrize("values", [[1.5, 2.5], [[1.5], [2.5], [3.5]], 1.5])
def test_broadcast_inputs(values):
    for x in np.broadcast_to(np.float32(values), (3, 2)), torch.tensor(values).expand(3, 2):
        assert read(x).tolist() == x.tolist()


def test_inputs_are_not_copied():
    x = np.zeros((1024, 1024), np.float32).T[::2]
    endless = np.broadcast_to(np.float32(5), 2**40)
    tracemalloc.start()
    moeops.masked_scatter(x, np.array(True), endless, out=x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 10
    assert (x == 5).all()


def test_strides_that_are_never_stepped_along_may_be_anything():
    x = normal(3, 2)
    for view in x[:1][::-1], x[:0, ::-1]:
        assert read(view).tolist() == view.tolist()


@pytest.mark.parametrize(
    ("make", "status", "message"),
    [
        (lambda: normal(4)[::-1], "SHAPE", r"has strides of \(-4,\) bytes"),
        (lambda: np.zeros(4, "f4,u1")["f0"], "SHAPE", "each must be a multiple of 4"),
        (lambda: np.zeros(9, np.uint8)[1:].view(np.float32), "ARGUMENT", "aligned to 4 bytes"),
        (lambda: np.zeros(4, np.dtype("f4").newbyteorder()), "DTYPE", "native byte order"),
        (lambda: np.zeros((1,) * 9, np.float32), "SHAPE", "has 9 axes, but the limit is 8"),
        (lambda: torch.zeros(4, device="meta"), "UNSUPPORTED", "on the device meta"),
        (lambda: torch.zeros(4).to_sparse(), "UNSUPPORTED", "is torch.sparse_coo"),
        (lambda: torch.tensor([1j, 2j]).conj().imag, "UNSUPPORTED", "lazily negated"),
        (
            lambda: torch.nested.nested_tensor([torch.zeros(2)], layout=torch.jagged),
            "UNSUPPORTED",
            "is nested",
        ),
        (lambda: FakeTensorMode().from_tensor(torch.zeros(4)), "UNSUPPORTED", "FakeTensor"),
        (lambda: torch.zeros(4, requires_grad=True), "UNSUPPORTED", "no backward pass"),
    ],
)
def test_unfit_arrays(make, status, message):
    with refused(status, f"moe_convert: in.*{message}"):
        read(make())


def test_tensors_under_a_transform_are_refused():
    with refused("UNSUPPORTED", "no memory of its own"):
        torch.vmap(read)(torch.zeros(2, 2))
    with refused("UNSUPPORTED", "no memory of its own"):
        torch.func.functionalize(lambda x: read(x[1:]))(torch.zeros(2, 2))


def assert_refused_everywhere(x, message):
    """As an input, an output, a source and a weight. `x` is float32 [2, 2]."""
    for use in (
        read,
        fill,
        lambda x: moeops.quantize(x, "q8_0"),
        lambda x: moeops.Experts(moeops.Bank(up=x, down=normal(2, 2)), activation="relu2"),
    ):
        with refused("UNSUPPORTED", message):
            use(x)


def test_a_mask_is_not_ignored():
    x = np.ma.masked_equal(np.float32([[1, 2], [3, 4]]), 2)
    assert_refused_everywhere(x, "is a masked array")
    assert read(x.filled(0)).tolist() == [[1, 0], [3, 4]]


@pytest.mark.filterwarnings("ignore:`torch.jit.script` is deprecated")
@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad])
def test_a_tangent_is_not_ignored(mode):
    with forward_ad.dual_level(), mode():
        x = forward_ad.make_dual(torch.ones(2, 2), torch.ones(2, 2))
        assert_refused_everywhere(x, "has a forward-mode tangent")
        assert read(x.detach()).tolist() == [[1, 1], [1, 1]]


def test_outputs_are_real_tensors_on_the_cpu():
    x = torch.ones(2)
    with torch.device("meta"):
        assert read(x).tolist() == [1, 1]
    with FakeTensorMode(), refused("UNSUPPORTED", "out is a FakeTensor"):
        read(x)


@pytest.mark.parametrize("cut", [slice(None), slice(6, None), slice(None, None, 7)])
def test_a_tensor_that_outgrows_its_storage_is_refused(cut):
    x = torch.zeros(8)[cut]
    x.untyped_storage().resize_(28)
    with refused("ARGUMENT", "in needs 32 bytes, but its storage holds 28"):
        read(x)


def test_unfit_outputs():
    frozen = bytes(16)
    with refused("ARGUMENT", "out is read-only"):
        fill(np.frombuffer(frozen, np.float32))
    assert frozen == b"\0" * 16
    with refused("ALIAS", r"out is one element, broadcast to \[4\]"):
        fill(torch.zeros(1).expand(4))
    with refused("ALIAS", "out overlaps itself"):
        fill(torch.zeros(2).expand(2, 2))
    with refused("UNSUPPORTED", "out requires grad"):
        fill(torch.zeros(4, requires_grad=True))


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_parameters_are_fine_without_grad_mode(mode):
    x = torch.nn.Parameter(torch.ones(2))
    with mode():
        assert read(x).tolist() == [1, 1]
        assert fill(torch.zeros(2)).tolist() == [7, 7]


def test_autograd_learns_of_a_write():
    saved = torch.ones(2)
    loss = (torch.ones(2, requires_grad=True) * saved).sum()
    fill(saved)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@pytest.mark.parametrize("value", [None, [1.0], 1.0, np.float32(1), b"1234"])
def test_what_is_no_array(value):
    with pytest.raises(TypeError, match=r"in is of type \w+, but must be a NumPy array or"):
        read(value)


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("groups", 2**32 + 2, "must fit in an int32"),
        ("top_groups", -(2**31) - 1, "must fit in an int32"),
        ("group_top", 2**64, "must fit in an int"),
        ("scale", 1e39, "must fit in a float32"),
        ("scale", 1e-50, "must fit in a float32"),
        ("scale", 10**400, "must fit in a float32"),
        ("score", "tanh", "must be one of: softmax, sigmoid"),
        ("score", "softmax\0", "must not hold a NUL"),
        ("top_k", -1, "must be from 0"),
        ("top_k", 2**64, "must be from 0"),
    ],
    ids=lambda value: repr(value)[:16],
)
def test_bad_scalars(name, value, message):
    with refused("ARGUMENT", f"moe_route: {name} is .*{message}"):
        moeops.route(normal(1, 4), **{"top_k": 1, name: value})


@pytest.mark.parametrize(
    ("name", "value"),
    [("top_k", 1.0), ("groups", 2.0), ("scale", "1"), ("score", 1), ("normalize", "no")],
)
def test_scalars_of_the_wrong_type(name, value):
    with pytest.raises(TypeError, match=f"moe_route: {name} is .*, but must be a"):
        moeops.route(normal(1, 4), **{"top_k": 1, name: value})


def test_numpy_scalars_are_taken():
    options = {"groups": np.int8(1), "scale": np.float32(3), "normalize": np.True_}
    assert moeops.route(normal(1, 4), np.int64(1), **options)[1].tolist() == [[3]]


def test_huge_sizes():
    with refused("ARGUMENT", "num_out_tokens is .*, but must fit in an int64"):
        moeops.token_permute(normal(1, 2), np.array([0]), 2**63)
    with refused("ARGUMENT", "num_experts is 1048577, but must be from 0 to 1048576"):
        moeops.expert_count(np.array([0]), 2**20 + 1)
    for x in np.broadcast_to(np.float32([1, 2]), (2**55, 2)), torch.ones(2).expand(2**55, 2):
        with refused("MEMORY", "cannot allocate out"):
            read(x)


def test_an_error_carries_the_c_message_and_nothing_is_written():
    x = np.float32([[2, 3], [2, 3]])
    with pytest.raises(moeops.MoeError) as caught:
        moeops.layer(moeops.Experts(hand_made(np.array)), x, np.array([[0], [5]]), out=x)
    message = "moe_layer: expert_ids[1, 0] is 5, but the layer has 2 experts"
    for error in caught.value, pickle.loads(pickle.dumps(caught.value)):
        assert (str(error), error.message, error.status) == (message, message, "MOE_ERR_INDEX")
    assert x.tolist() == [[2, 3], [2, 3]]


@pytest.mark.filterwarnings("ignore:Dynamo does not know how to trace")
def test_ops_run_inside_a_compiled_function():
    compiled = torch.compile(lambda x: read(x + 1) * 2, backend="eager")
    for length in 2, 2, 3:
        x = torch.from_numpy(normal(length))
        assert compiled(x).tolist() == ((x + 1) * 2).tolist()
