"""conda-forge's Ollama, under $MOEOPS_OLLAMA_PREFIX."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from launching import LAUNCHER, LOCAL, free_port, run, serving


@pytest.mark.parametrize(("name", "engine"), [("qwen3", "--ollama-engine"), ("granite", "llama")])
def test_both_engines(model, tmp_path, name, engine):
    ollama = Path(os.environ["MOEOPS_OLLAMA_PREFIX"], "bin/ollama")
    (tmp_path / "Modelfile").write_text(f"FROM {model(name)}\n")

    def scores(*launcher):
        address = f"127.0.0.1:{free_port()}"
        settings = {"HOME": str(tmp_path), "OLLAMA_HOST": address, "OLLAMA_NO_CLOUD": "1"}
        request = {
            "model": "tiny",
            "raw": True,
            "stream": False,
            "logprobs": True,
            "top_logprobs": 20,
        }
        request["options"] = {"num_predict": 1, "temperature": 0, "num_ctx": 256, "num_thread": 2}
        values = {}
        with serving(
            [*launcher, ollama, "serve"], f"http://{address}", tmp_path / "log", **settings
        ):
            run(ollama, "create", "tiny", "-f", tmp_path / "Modelfile", **settings)
            for prompt in (
                "thequickbrownfox" * 4,
                "lazydog" * 9,
                *["over", "the", "dog."],
                *"xyzw",
            ):
                body = json.dumps(request | {"prompt": prompt}).encode()
                with LOCAL.open(f"http://{address}/api/generate", body) as response:
                    # Ollama holds back a token that is half a character.
                    for first in json.load(response).get("logprobs", []):
                        values[prompt] = [each["logprob"] for each in first["top_logprobs"]]
        return values, (tmp_path / "log").read_text()

    (found, log), (wanted, _) = scores(LAUNCHER), scores()
    assert ("llama_model_loader" in log) == (engine == "llama")
    lines = [line for line in log.splitlines() if line.startswith("moeops: ")]
    assert lines
    assert all("fused 4 of 4 MoE layers" in line and ";" not in line for line in lines)
    prompts = found.keys() & wanted.keys()
    assert len(prompts) >= 3
    found, wanted = (np.array([each[prompt] for prompt in prompts]) for each in (found, wanted))
    assert 0 < np.abs(found - wanted).max() < 0.1 * np.ptp(wanted)


def test_an_ollama_without_backends_is_noticed(tmp_path):
    ollama = shutil.which("ollama", path=Path(os.environ["MOEOPS_OLLAMA_PREFIX"], "bin"))
    runner = [LAUNCHER, ollama, "runner", "--help"]
    [line] = run(*runner, OLLAMA_LIBRARY_PATH=f"{tmp_path}:{tmp_path}/cuda")[1]
    assert "this Ollama has no libggml-cpu" in line
    (tmp_path / "libggml-cpu-x64.so").touch()
    assert not run(*runner, OLLAMA_LIBRARY_PATH=f"{tmp_path}/cuda:{tmp_path}")[1]
