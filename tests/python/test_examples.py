"""The programs of examples/python, on a tiny model."""

import random
import subprocess
import sys
from pathlib import Path

import pytest
import tokenizers
import torch
from tiny_models import VOCABULARY, make_model
from transformers import PreTrainedTokenizerFast

EXAMPLES = Path(__file__).parents[2] / "examples" / "python"
WORDS = [f"w{i}" for i in range(VOCABULARY)]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("example")
    words = tokenizers.Tokenizer(
        tokenizers.models.WordLevel({word: i for i, word in enumerate(WORDS)}, unk_token="w0")
    )
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=words)
    tokenizer.chat_template = "w1 {{ messages[0].content }} w2"
    tokenizer.save_pretrained(folder / "model")
    make_model("granitemoe", "eager").save_pretrained(folder / "model")
    for name in ("text", "other"):
        (folder / name).write_text(" ".join(random.Random(name).choices(WORDS, k=300)))
    return folder


def run(folder, command, status=0):
    program, *arguments = command.split()
    result = subprocess.run(
        [sys.executable, EXAMPLES / program, *arguments, "--model", "model"],
        cwd=folder,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert result.returncode == status, result.stderr
    return result.stderr if status else result.stdout


def rows(table):
    return [line.strip("| ").split(" | ") for line in table.strip().splitlines()[2:]]


def test_generate_says_what_stock_transformers_would(folder):
    model = make_model("granitemoe", "eager")
    expected = model.generate(torch.tensor([[1, 7, 2]]), max_new_tokens=3)[0, 3:]
    assert run(folder, "generate.py w7 --tokens 3").split() == [WORDS[i] for i in expected]


def test_generate_saves_and_loads(folder):
    first = run(folder, "generate.py w7 --tokens 8 --format wint2 --calibration other --save q")
    assert len(first.split()) == 8
    assert run(folder, "generate.py w7 --tokens 8 --load q") == first
    assert "error: text is damaged" in run(folder, "generate.py --load text", status=1)


def test_measure_speed(folder):
    output = run(folder, "measure_speed.py text --formats dense q4_0 --prompt 16 --rounds 1")
    memory, speed = map(rows, output.strip().split("\n\n"))
    assert [row[0] for row in memory] == ["q4_0"]
    contenders = ["stock eager", "stock grouped_mm", "moeops dense", "moeops q4_0"]
    assert [row[:2] for row in speed] == [[d, c] for d in ("bf16", "f32") for c in contenders]
    assert all(float(cell) > 0 for row in speed for cell in row[2:4])


def test_measure_quality(folder):
    output = run(folder, "measure_quality.py text --calibration other --tokens 200 --context 64")
    table = rows(output.split("\n\n")[0])
    fast, exact = ({row[0]: float(row[i].split()[0]) for row in table} for i in (1, 2))
    assert 0 <= exact["dense"] < 1e-9 < exact["q8_0"] < exact["q4_0"] < exact["wint2"]
    assert fast["q8_0"] != exact["q8_0"]
    change = float(output.partition("KL of wint2 by ")[2].split()[0])
    assert change != 0
    assert fast["wint2"] + change == pytest.approx(fast["wint2 with importance"], rel=0.015)
    assert "has 300 tokens, but 1025" in run(folder, "measure_quality.py text", status=1)
