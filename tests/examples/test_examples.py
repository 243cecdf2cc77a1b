"""generate.py and the scripts that measure a model, on a tiny model."""

import random
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from moeops._command.quantize import quantize_model
from tiny_models import WORDS, make_model, make_tokenizer

ROOT = Path(__file__).parents[2]
SCRIPTS = ROOT / "bench" / "models"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("example")
    tokenizer = make_tokenizer()
    tokenizer.chat_template = "w1 {{ messages[0].content }} w2"
    tokenizer.save_pretrained(folder / "model")
    make_model("granitemoe", "eager").save_pretrained(folder / "model")
    for name in ("text", "other"):
        (folder / name).write_text(" ".join(random.Random(name).choices(WORDS, k=300)))
    return folder


@pytest.fixture
def run(folder, monkeypatch, capsys):
    """Runs a program in this process: a new one spends far longer on its imports than its work."""
    monkeypatch.chdir(folder)
    monkeypatch.syspath_prepend(SCRIPTS)

    def run(command):
        monkeypatch.setattr(sys, "argv", arguments_of(command))
        runpy.run_path(sys.argv[0], run_name="__main__")
        return capsys.readouterr().out

    return run


def arguments_of(command):
    program, *arguments = command.split()
    folder = ROOT / "examples" / "python" if program == "generate.py" else SCRIPTS
    return [str(folder / program), *arguments, "--model", "model"]


def rows(table):
    return [line.strip("| ").split(" | ") for line in table.strip().splitlines()[2:]]


def test_generate_says_what_stock_transformers_would(run):
    model = make_model("granitemoe", "eager")
    expected = model.generate(torch.tensor([[1, 7, 2]]), max_new_tokens=3)[0, 3:]
    assert run("generate.py w7 --tokens 3").split() == [WORDS[i] for i in expected]


def test_generate_saves_and_loads(run):
    first = run("generate.py w7 --tokens 8 --format wint2 --calibration other --save q")
    assert len(first.split()) == 8
    # A process of its own has nothing but the file, and the program's own imports.
    command = [sys.executable, *arguments_of("generate.py w7 --tokens 8 --load q")]
    assert subprocess.check_output(command, text=True, timeout=300) == first
    with pytest.raises(SystemExit, match="error: text is damaged"):
        run("generate.py --load text")


def test_measure_speed(run):
    output = run("measure_speed.py text --formats dense q4_0 --prompt 16 --rounds 1")
    memory, speed = map(rows, output.strip().split("\n\n"))
    assert [row[0] for row in memory] == ["q4_0"]
    contenders = ["stock eager", "stock grouped_mm", "moeops dense", "moeops q4_0"]
    assert [row[:2] for row in speed] == [[d, c] for d in ("bf16", "f32") for c in contenders]
    assert all(float(cell) > 0 for row in speed for cell in row[2:4])


def test_measure_quality(run):
    quantize_model("model", Path("out"), "q4_0", None, Path("other"))
    run("generate.py w7 --tokens 1 --format q8_0 --save q8")
    options = "--skip 9 --tokens 200 --context 64 --saved out q8"
    table = rows(run(f"measure_quality.py text --calibration other {options}"))
    bits, fast, exact = ({row[0]: float(row[i].split()[0]) for row in table} for i in (1, 2, 3))
    assert [bits[label] for label in ("original", "dense", "q8_0", "out")] == [32, 32, 8.5, 4.52]
    assert 0 <= exact["dense"] < 1e-9 < exact["q8_0"] < exact["q4_0"] < exact["wint2"]
    assert fast["q8_0"] != exact["q8_0"]
    assert 0 < fast["wint2 with importance"] != fast["wint2"]
    assert exact["q8"] == exact["q8_0"] < exact["out"] < exact["wint2"]
    with pytest.raises(SystemExit, match="error: text has 300 tokens, but 1025"):
        run("measure_quality.py text")
