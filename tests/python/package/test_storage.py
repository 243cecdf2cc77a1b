"""The file of weights."""

import dataclasses
import os
import re
import resource
import weakref
from pathlib import Path

import moeops
import numpy as np
import pytest
import safetensors.torch
import torch
from moeops import storage
from package_support import FORMATS, both_libraries, random_weight

VERSION_1 = Path(__file__).parents[1] / "data" / "version1.safetensors"
VERSION_2 = VERSION_1.with_name("version2.safetensors")


def make_weights(format="wint2", seed=0):
    source = torch.randn(3, 8, 192, generator=torch.Generator().manual_seed(seed))
    bias = source[:, :, 0].bfloat16()
    return {"layer.down": dataclasses.replace(moeops.quantize(source, format), bias=bias)}


def assert_same(actual, expected):
    assert {n: w.format for n, w in actual.items()} == {n: w.format for n, w in expected.items()}
    for name, weight in expected.items():
        torch.testing.assert_close(actual[name].arrays, weight.arrays, rtol=0, atol=0)


@pytest.fixture
def path(tmp_path):
    path = tmp_path / "weights.safetensors"
    storage.save(path, make_weights())
    return path


def test_version_1_still_opens():
    """Never regenerate this file: it stands for those that users have."""
    weights, notes = storage.load(VERSION_1)
    assert notes == {"about": "version 1"}
    values = {name: moeops.dequantize(w).flatten().tolist() for name, w in weights.items()}
    # WINT2: every byte is 100, so the code is floor(100 * 120.94 + 1464.5) = 13558, or
    # 011 010 011 110 110, whose windows are 26, 19, 30 and 54: less 32, -6, -13, -2 and 22. The
    # local scale 0x5C and the bf16 super scale 0.25 make steps of 1.25 and then of 3.
    assert values["a"] == [-7.5, -16.25, -2.5, 27.5] * 16 + [-18, -39, -6, 66] * 16
    # Q4_0: d is 0.5, and byte i holds i in its low half (input i) and 15 - i in its high one.
    assert values["b"] == [(q - 8) / 2 for q in [*range(16), *range(15, -1, -1)]]
    assert weights["b"].bias.tolist() == [[1.5]]
    # Q8_0: d is -2, and the bytes count from -16 to 15.
    assert values["c"] == list(range(32, -32, -2))


def test_version_2_still_opens():
    """Never regenerate this file either."""
    weights, notes = storage.load(VERSION_2)
    assert notes == {"about": "version 2"}
    values = {name: moeops.dequantize(w).tolist() for name, w in weights.items()}
    # FP8: every byte is 0x40, or 2. The scales 3 and 5 are for groups of 3 inputs, not of 2.
    assert values["a"] == [[6, 6, 6, 10]]
    # INT4: q counts from 0 to 7, and the inputs alternate between (q - 1) * 2 and (q - 0) * 10.
    assert values["b"] == [[-2, 10, 2, 30, 6, 50, 10, 70]]


@pytest.mark.parametrize("prepare", [lambda w: w, moeops.pack], ids=["plain", "packed"])
def test_groups_are_saved(path, prepare):
    weights, _ = storage.load(VERSION_2)
    storage.save(path, {name: prepare(weight) for name, weight in weights.items()})
    loaded, _ = storage.load(path)
    assert_same(loaded, weights)
    assert loaded["a"].group_inputs == 3


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (b'inputs\\": 3', b'inputs\\": 2', "checksum does not match"),
        (b"group_inputs", b"group_imputs", "a has the unknown setting group_imputs"),
        (b'version":"2"', b'version":"1"', "a is not a valid weight.*scales is required"),
    ],
)
def test_wrong_settings_are_refused(path, old, new, message):
    path.write_bytes(VERSION_2.read_bytes().replace(old, new))
    with pytest.raises(storage.StorageError, match=message):
        storage.load(path, verify="checksum" in message)


@pytest.mark.parametrize("format", ["wint2", "q4_0", "q8_0"])
def test_round_trip(path, format):
    storage.save(path, make_weights(format), {"née": "ü"})
    weights, notes = storage.load(path)
    assert_same(weights, make_weights(format))
    assert notes == {"née": "ü"}


@pytest.mark.parametrize("prepare", [lambda w: w, moeops.pack], ids=["plain", "packed"])
def test_version_1_is_still_what_is_written(path, prepare):
    weights, notes = storage.load(VERSION_1)
    storage.save(path, {name: prepare(weight) for name, weight in weights.items()}, notes)
    assert path.read_bytes() == VERSION_1.read_bytes()


@both_libraries
@pytest.mark.parametrize("experts", [(), (3,)], ids=str)
def test_packed_weights_give_the_same_file(path, array, experts):
    # Each name extends the last, so that the tensors of different weights alternate.
    names = ("é" + ".d" * i for i in range(len(FORMATS)))
    weights = {n: random_weight(array, f, experts) for n, f in zip(names, FORMATS, strict=True)}
    storage.save(path, weights)
    plain = path.read_bytes()
    storage.save(path, {name: moeops.pack(weight) for name, weight in weights.items()})
    assert path.read_bytes() == plain
    assert [weight.format for weight in storage.load(path).weights.values()] == FORMATS


def test_the_file_is_what_safetensors_would_write(path):
    dtypes = torch.float16, torch.float32, torch.bfloat16
    weights = {f: random_weight(torch.tensor, f, (2,)) for f in FORMATS}
    weights |= {f"é{d}": moeops.Weight("dense", torch.ones(1, 3, dtype=d)) for d in dtypes}
    storage.save(path, weights)
    with safetensors.safe_open(path, "pt") as file:
        metadata = file.metadata()
    tensors = {f"{n}.{f}": a for n, weight in weights.items() for f, a in weight.arrays.items()}
    ours, theirs = path.read_bytes(), safetensors.torch.save(tensors, metadata)
    # All but the metadata, whose order safetensors does not fix.
    end = re.search(rb'[^\\]"},"', ours).end()
    assert (ours[:8], ours[end:]) == (theirs[:8], theirs[end:])


def test_one_weight_at_a_time_is_unpacked(path, monkeypatch):
    unpacked, alive = [], []

    def unpack(weight):
        alive.append(sum(data() is not None for data in unpacked))
        plain = moeops.unpack(weight)
        unpacked.append(weakref.ref(plain.data))
        return plain

    monkeypatch.setattr(storage, "unpack", unpack)
    storage.save(path, dict.fromkeys("abc", moeops.pack(random_weight(np.array, "wint2", (2,)))))
    assert alive == [0, 0, 0]


def test_numpy_arrays_with_strides(path):
    data = np.arange(24, dtype=np.float16).reshape(2, 3, 4)[:, 1:, ::2]
    storage.save(path, {"a": moeops.Weight("dense", data), "b": moeops.Weight("dense", data)})
    assert storage.load(path).weights["b"].data.tolist() == data.tolist()


def test_a_single_element_with_a_stride(path):
    bias = torch.full((4, 4), 3.0)[:1, 0]
    storage.save(path, {"a": moeops.Weight("dense", torch.ones(1, 4), bias=bias)})
    assert storage.load(path).weights["a"].bias.tolist() == [3]


def test_any_reader_finds_the_wint2_layout(path):
    with safetensors.safe_open(path, "pt") as file:
        assert file.metadata()["moeops.version"] == "1"
        parts = {name: file.get_slice(name) for name in file.offset_keys()}
        assert {name: (part.get_dtype(), part.get_shape()) for name, part in parts.items()} == {
            "layer.down.data": ("U8", [3, 48, 8]),
            "layer.down.local_scale": ("U8", [3, 2, 8]),
            "layer.down.super_scale": ("F32", [3, 8]),
            "layer.down.code_scale": ("F32", [3, 8]),
            "layer.down.code_zp": ("F32", [3, 8]),
            "layer.down.bias": ("BF16", [3, 8]),
        }


def test_every_tensor_lies_in_a_mapping_of_the_file(path):
    arrays = storage.load(path).weights["layer.down"].arrays
    lines = [line for line in Path("/proc/self/maps").read_text().splitlines() if str(path) in line]
    spans = [range(*(int(end, 16) for end in line.split()[0].split("-"))) for line in lines]
    assert [any(a.data_ptr() in span for span in spans) for a in arrays.values()] == [True] * 6


def test_every_truncation_is_refused(path):
    content = VERSION_1.read_bytes()
    for length in range(len(content)):
        path.write_bytes(content[:length])
        with pytest.raises(storage.StorageError, match="damaged"):
            storage.load(path, verify=False)


@pytest.mark.parametrize("bit", [0, 1, 5, 7])
def test_a_flipped_bit_in_any_byte_is_refused(path, bit):
    content = VERSION_1.read_bytes()
    for position in range(len(content)):
        damaged = bytearray(content)
        damaged[position] ^= 1 << bit
        path.write_bytes(damaged)
        with pytest.raises(storage.StorageError, match=path.name):
            storage.load(path)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (b'version":"1"', b'version":"3"', "version '3'.*newer moeops"),
        (b'version":"1"', b'version":"2"', "lacks 'moeops.settings'"),
        (b"moeops.version", b"others.version", "not saved by moeops"),
        (b"moeops.formats", b"moeops.formatz", "lacks 'moeops.formats'"),
        (b"q4_0", b"q9_0", "b is not a valid weight"),
        (b'wint2\\", ', b'packed\\",', "a is packed"),
        (b"q4_0", b"q8_0", "b is not a valid weight"),
        (b"a.code_zp", b"a.code_zq", "a is not a valid weight.*code_zp"),
        (b"b.bias", b"d.bias", "d.bias belongs to no weight"),
        (b"c.data", b"c.bias", "lacks 'c.data'"),
        (b"[1,1,34]", b"[34    ]", "c is not a valid weight"),
    ],
)
def test_a_wrong_header_is_refused_even_unverified(path, old, new, message):
    path.write_bytes(VERSION_1.read_bytes().replace(old, new))
    with pytest.raises(storage.StorageError, match=message):
        storage.load(path, verify=False)


def test_what_is_not_ours(path):
    safetensors.torch.save_file({"a": torch.ones(1)}, path)
    with pytest.raises(storage.StorageError, match="not saved by moeops"):
        storage.load(path)
    with pytest.raises(FileNotFoundError):
        storage.load(path.with_name("missing"))
    with pytest.raises(IsADirectoryError):
        storage.load(path.parent)


def test_saving_over_a_mapped_file_leaves_the_mapping_whole(path):
    mapped = storage.load(path, verify=False).weights
    storage.save(path, make_weights("q8_0", seed=1))
    assert_same(mapped, make_weights())
    assert_same(storage.load(path).weights, make_weights("q8_0", seed=1))


def assert_untouched(path):
    assert list(path.parent.iterdir()) == [path]
    assert_same(storage.load(path).weights, make_weights())


def test_running_out_of_space_leaves_the_old_file(path):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        with pytest.raises(OSError, match="could not write"):
            storage.save(path, make_weights("q8_0"))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert_untouched(path)


@pytest.mark.parametrize("failure", [OSError, KeyboardInterrupt])
def test_the_old_file_stays_until_the_new_is_on_disk(path, monkeypatch, failure):
    def fail(descriptor):
        raise failure

    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(failure):
        storage.save(path, make_weights("q8_0"))
    assert_untouched(path)


def test_an_invalid_weight_is_not_saved(path):
    with pytest.raises(ValueError, match="bad is not a valid weight"):
        storage.save(path, {"bad": moeops.Weight("q4_0", torch.zeros(1, 1, 17).byte())})
    assert_untouched(path)


@pytest.mark.parametrize(
    ("weights", "notes"),
    [({"a": torch.ones(2, 2)}, None), ([], None), ({}, {"steps": 1}), ({}, {1: "one"})],
)
def test_what_would_not_load_as_given_is_not_saved(path, weights, notes):
    with pytest.raises(TypeError, match="must be a mapping from str to"):
        storage.save(path, weights, notes)
    assert_untouched(path)


@pytest.mark.parametrize("make", [os.mkdir, os.mkfifo])
def test_only_a_regular_file_is_replaced(tmp_path, make):
    make(tmp_path / "other")
    with pytest.raises(FileExistsError, match="other: it is not a regular file"):
        storage.save(tmp_path / "other", make_weights())
    assert not (tmp_path / "other").is_file()


def test_a_missing_folder_is_named(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"there is no folder .*absent$"):
        storage.save(tmp_path / "absent" / "weights", make_weights())


def test_a_checkpoint_is_not_replaced_but_a_damaged_file_is(path):
    safetensors.torch.save_file({"a": torch.ones(1)}, path)
    with pytest.raises(FileExistsError, match="tensors that moeops did not save"):
        storage.save(path, make_weights())
    assert safetensors.torch.load_file(path)["a"].tolist() == [1]
    path.write_bytes(VERSION_1.read_bytes()[:-1])
    storage.save(path, make_weights())
    assert_untouched(path)


def test_modes_and_links_are_as_for_any_file(path):
    plain, link = path.with_name("plain"), path.with_name("link")
    plain.touch()
    assert path.stat().st_mode == plain.stat().st_mode
    path.chmod(0o640)
    link.symlink_to(path)
    storage.save(link, make_weights("q8_0"))
    assert link.is_symlink()
    assert path.stat().st_mode & 0o777 == 0o640
    assert_same(storage.load(path).weights, make_weights("q8_0"))


def test_a_group_that_the_shapes_leave_in_doubt_is_refused_but_a_stored_one_opens(tmp_path):
    """0x38 is 1 in FP8. The file has no settings for its 192 outputs and two rows of scales."""
    data, scales = torch.full((192, 32), 0x38, dtype=torch.uint8), torch.tensor([[2.0], [3]])
    weight = moeops.Weight("fp8", data, scales=scales)
    with pytest.raises(moeops.MoeError, match=r"2 groups for 192 outputs, .* set group_outputs"):
        moeops.dequantize(weight)
    ragged = moeops.dequantize(dataclasses.replace(weight, group_outputs=128))
    assert ragged[:, 0].tolist() == [2] * 128 + [3] * 64
    metadata = {"moeops.version": "2", "moeops.formats": '{"w": "fp8"}', "moeops.notes": "{}"}
    tensors = {"w.data": data, "w.scales": scales}
    safetensors.torch.save_file(
        tensors, tmp_path / "w", metadata | {"moeops.settings": '{"w": {}}'}
    )
    stored = moeops.dequantize(storage.load(tmp_path / "w", verify=False).weights["w"])
    assert stored[:, 0].tolist() == [2] * 96 + [3] * 96
