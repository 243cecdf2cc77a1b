import re
import runpy
import sys
from pathlib import Path
from types import SimpleNamespace

import moeops
import pytest
from moeops.transformers import Checkpoint

MODEL_LAYER = str(Path(__file__).parents[2] / "examples" / "python" / "model_layer.py")


@pytest.fixture
def experts_in():
    """The layer as model_layer.py reads it. Its own check would miss a wrong view."""
    example = SimpleNamespace(**runpy.run_path(MODEL_LAYER))

    def read(path):
        model = Checkpoint(path)
        banks = example.read_banks(model, example.find_layer(model, None), 0)
        settings = example.activation_of(model, banks[0], 0)
        return moeops.Experts([moeops.Bank(**bank) for bank in banks], **settings)

    return read


@pytest.fixture
def report(tmp_path, monkeypatch, capsys):
    """Runs model_layer.py in tmp_path, and returns its output with single spaces."""
    monkeypatch.chdir(tmp_path)

    def run(command):
        monkeypatch.setattr(sys, "argv", [MODEL_LAYER, *command.split()])
        runpy.run_path(MODEL_LAYER, run_name="__main__")
        return re.sub(" +", " ", capsys.readouterr().out)

    yield run
    moeops.set_backend(None)


@pytest.fixture
def refuses(report):
    def refuses(message, command="m.gguf"):
        with pytest.raises(SystemExit, match=f"^error: .*{message}"):
            report(command)

    return refuses
