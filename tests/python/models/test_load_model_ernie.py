"""ERNIE-4.5 as FastDeploy reads it: a dense layer, one of WINT4 experts and one of WINT2."""

import pytest
import torch
from moeops.transformers import CheckpointError, load_model, set_precision
from paddle_checkpoint import make_ernie, write_paddle
from tiny_models import error, logits


@pytest.mark.parametrize("pack", [False, True])
def test_it_gives_the_logits_of_the_decoded_weights(tmp_path, pack):
    model = load_model(write_paddle(tmp_path, stock := make_ernie()), pack=pack, dtype="float32")
    set_precision(model, "exact")
    assert type(model) is type(stock)
    assert model.num_parameters() == stock.num_parameters()
    assert error(logits(model), logits(stock)) < 2e-5
    assert error(logits(model), logits(make_ernie())) > 0.01
    if not pack:
        layers = [layer.mlp.experts.moeops_weights.weights for layer in model.model.layers[1:]]
        assert [{w.format for w in own.values()} for own in layers] == [{"wint4"}, {"wint2"}]


def test_the_config_must_agree_on_each_layers_format(tmp_path):
    with pytest.raises(CheckpointError, match=r"layers\.2.* is wint2, but the config says wint4"):
        load_model(write_paddle(tmp_path, make_ernie(), last_wint4=2))


def test_a_copy_for_tensor_parallelism_is_refused(tmp_path):
    write_paddle(tmp_path, make_ernie())
    write_paddle(tmp_path / "rank0", make_ernie())
    for folder in (tmp_path, tmp_path / "rank0"):
        with pytest.raises(CheckpointError, match=r"tensor parallelism.*2Bits-Paddle"):
            load_model(folder, dtype=torch.float32)
