"""Rotated weights, and quantizing with a Hessian."""

import pickle

import moeops
import numpy as np
import pytest
import safetensors
import torch
from moeops import storage
from moeops.transformers.load.packing import pack_in_steps
from package_support import both_libraries, normal

# The matrix has the rows (1, 1, 1, 1), (1, -1, 1, -1), (1, 1, -1, -1) and (1, -1, -1, 1), halved.
# It takes (1, 2, 4, 8) to (7.5, -2.5, -4.5, 1.5), and the signs then negate the second.
VALUES = [[7.5, 2.5, -4.5, 1.5]]


def rotated(array):
    signs = array([1, -1, 1, 1], np.int8)
    return moeops.Weight("dense", array([[1, 2, 4, 8]], np.float32), input_signs=signs, rotation=4)


@both_libraries
def test_every_form_keeps_the_rotation(array):
    weight = rotated(array)
    for form in (weight, moeops.pack(weight), pickle.loads(pickle.dumps(moeops.pack(weight)))):
        assert moeops.dequantize(form).tolist() == VALUES
        assert moeops.project(form, array([[2, 4, 0, 0]], np.float32)).tolist() == [[25]]


@pytest.mark.parametrize("prepare", [lambda w: w, moeops.pack], ids=["plain", "packed"])
def test_a_file_keeps_the_rotation(tmp_path, prepare):
    storage.save(tmp_path / "file", {"w": prepare(rotated(np.array))})
    assert moeops.dequantize(storage.load(tmp_path / "file").weights["w"]).tolist() == VALUES


def test_a_rotation_alone_needs_version_2(tmp_path):
    """It has no tensor of its own, so a reader of version 1 would miss it."""
    storage.save(tmp_path / "file", {"w": moeops.Weight("dense", normal(1, 4), rotation=4)})
    with safetensors.safe_open(tmp_path / "file", "np") as file:
        assert file.metadata()["moeops.version"] == "2"


@pytest.mark.parametrize("format", ["wint2", "q4_0", "q8_0"])
def test_feedback_lowers_the_error_of_the_products(format):
    """The inputs lie in 16 of 128 directions, so most of the error can go where they are not."""
    source, x = normal(32, 128), normal(500, 16) @ normal(16, 128)
    signs = np.sign(normal(128)).astype(np.int8)
    plain = moeops.quantize(source, format)
    fed = moeops.quantize(source, format, hessian=x.T @ x, input_signs=signs, rotation=32)
    errors = [
        np.linalg.norm(moeops.project(weight, x, precision="exact") - x @ source.T)
        for weight in (plain, fed)
    ]
    assert errors[1] < 0.7 * errors[0]


def test_packing_in_steps_leaves_each_expert_all_the_signs():
    signs = torch.tensor([1, -1, 1, 1], dtype=torch.int8)
    data = torch.tensor([[[1.0, 2, 4, 8]]] * 3)
    bank = {"0.down": moeops.Weight("dense", data, input_signs=signs, rotation=4)}
    parts = pack_in_steps(bank, 1, lambda: None).values()
    assert [moeops.dequantize(part).tolist() for part in parts] == [[VALUES]] * 3
