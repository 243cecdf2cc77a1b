"""Weights with `scales`, and the dtypes that checkpoints give those."""

import pickle

import moeops
import numpy as np
import pytest
import torch
from moeops import storage
from package_support import both_libraries


def int4(array, **changes):
    """q counts from 0 to 7. Even inputs are (q - 1) * 2, and odd ones (q - 0) * 10."""
    fields = {
        "scales": array([[2, 10]], np.float16),
        "zeros": array([[1, 0]], np.int32),
        "input_groups": array([0, 1] * 4, np.int64),
    }
    return moeops.Weight("int4", array([[0x76543210]], np.int32), **fields | changes)


INT4_VALUES = [[-2, 10, 2, 30, 6, 50, 10, 70]]


@both_libraries
def test_every_op_takes_groups(array):
    weight = int4(array)
    assert weight.shape == (1, 8)
    for form in (weight, moeops.pack(weight), pickle.loads(pickle.dumps(moeops.pack(weight)))):
        assert moeops.dequantize(form).tolist() == INT4_VALUES
        # The weights add up to 176.
        assert moeops.project(form, array([[1] * 8], np.float32)).tolist() == [[176]]
    back = moeops.unpack(moeops.pack(weight))
    assert {n: a.tolist() for n, a in back.arrays.items()} == {
        n: a.tolist() for n, a in weight.arrays.items()
    }
    assert (back.group_inputs, back.group_outputs) == (4, 1)


@both_libraries
def test_a_bad_input_group_is_refused(array):
    weight = int4(array, input_groups=array([0] * 7 + [2], np.int32))
    for use in (moeops.dequantize, moeops.pack):
        with pytest.raises(moeops.MoeError, match=r"input_groups\[7\] is 2") as caught:
            use(weight)
        assert caught.value.status == "MOE_ERR_INDEX"


@both_libraries
def test_uint16_scales_are_bfloat16(array, tmp_path):
    """0x4000 is 2, and 0x4120 is 8 * 1.25."""
    weight = int4(array, scales=array([[0x4000, 0x4120]], np.uint16))
    assert moeops.dequantize(weight).tolist() == INT4_VALUES
    back = moeops.unpack(moeops.pack(weight)).scales
    assert (back.dtype, back.tolist()) == (weight.scales.dtype, [[0x4000, 0x4120]])
    storage.save(tmp_path / "file", {"w": weight})
    saved = storage.load(tmp_path / "file").weights["w"].scales
    assert (saved.dtype, saved.tolist()) == (torch.bfloat16, [[2, 10]])


@both_libraries
@pytest.mark.parametrize("pack", [False, True])
def test_ernies_super_scales_may_be_uint16(array, pack):
    """Code 32767 is q = 31 throughout, and 0x3d00 is 1 / 32: up is 64 * 31 / 32 = 62."""
    up = moeops.Weight(
        "wint2",
        array([[0]] * 16, np.uint8),
        local_scale=array([[0x11]], np.uint8),
        super_scale=array([0x3D00], np.uint16),
        code_scale=array([0], np.float32),
        code_zp=array([32767], np.float32),
    )
    bank = moeops.Bank(up=up, down=array([[1]] * 64, np.float32))
    experts = moeops.Experts(bank, activation="relu2", pack=pack)
    x, ids = array([[1] * 64], np.float32), array([[0]], np.int32)
    assert moeops.layer(experts, x, ids, precision="exact").tolist() == [[62**2] * 64]


def test_only_scales_may_be_uint16():
    with pytest.raises(moeops.MoeError, match=r"weight\.data is uint16"):
        moeops.dequantize(np.ones((2, 2), np.uint16))
