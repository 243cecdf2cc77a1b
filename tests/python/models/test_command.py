"""`moeops quantize`, on tiny models."""

import json
import os
import random
import re
import resource
import shutil
import signal
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import pytest
import torch
from checkpoint_layouts import LAYOUTS, quantize_all, read, write
from moeops import storage
from moeops.__main__ import main
from moeops._command import quantize, spilling, texts
from moeops.transformers import CheckpointError, dequantize_experts, load_model
from moeops.transformers.quantize import sampling
from package_support import run_python
from paddle_checkpoint import make_ernie, write_paddle
from tiny_models import (
    BYPASSING,
    FAMILIES,
    WORDS,
    error,
    logits,
    make_config,
    make_model,
    make_tokenizer,
)
from transformers import (
    AutoModelForCausalLM,
    AutoTokenizer,
    Llama4Config,
    Llama4ForConditionalGeneration,
)

STORED = Path(__file__).parents[1] / "data" / "folder1"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs the command in this process, in a folder with a model and a text."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sampling, "SAMPLED_LENGTH", 8)
    make_model(num_hidden_layers=3).save_pretrained("model")
    make_tokenizer().save_pretrained("model")
    Path("text").write_text(" ".join(random.Random(0).choices(WORDS, k=1600)))

    def run(arguments):
        monkeypatch.setattr(sys, "argv", ["moeops", "quantize", *arguments.split()])
        main()
        return capsys.readouterr().out

    return run


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def formats(folder):
    return [path.stem.split("-")[-1] for path in sorted(Path(folder).glob("moeops-experts-*"))]


def printed_divergence(output):
    return float(re.search(r"KL divergence: (\S+)", output)[1])


@pytest.mark.parametrize("family", FAMILIES | BYPASSING)
def test_out_opens_without_the_original(run, family):
    """Q8_0 errs by about 0.005 in each matrix, and int8 activations by as much."""
    model = make_model(family, "eager", num_hidden_layers=1)
    model.save_pretrained("bare")  # without a tokenizer
    run("bare out --format q8_0")
    shutil.rmtree("bare")
    assert 1e-4 < error(logits(load_model("out")), logits(model)) < 0.03
    assert not Path("out.partial").exists()


@pytest.mark.parametrize("layout", ["fp8", "gptq-v2-order", "awq"])
def test_a_quantized_original(run, layout):
    make_model("qwen3_moe", num_hidden_layers=1).save_pretrained("floats")
    tensors, config = read(Path("floats"))
    write(Path("in"), quantize_all(tensors, LAYOUTS[layout])[0], config, LAYOUTS[layout].config, 2)
    run("in out --format q8_0")
    assert error(logits(load_model("out")), logits(load_model("in"))) < 0.04


def test_the_rest_keeps_its_bits_and_the_tokenizer_comes_along(run):
    original = make_model(tie_word_embeddings=True).bfloat16()
    original.save_pretrained("model")
    run("model out --calibration text")
    rest = dict(load_model("out").named_parameters())
    assert rest.keys() == {
        name for name, _ in original.named_parameters() if ".experts." not in name
    }
    for name, tensor in rest.items():
        torch.testing.assert_close(tensor, original.get_parameter(name), rtol=0, atol=0)
    assert AutoTokenizer.from_pretrained("out")("w7 w3")["input_ids"] == [7, 3]
    with pytest.raises(OSError, match="no file named"):  # rather than random experts
        AutoModelForCausalLM.from_pretrained("out")


def test_a_vision_tower_comes_along(run):
    vision = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 1}
    vision |= {"num_attention_heads": 2, "image_size": 28, "vision_output_dim": 32}
    vision |= {"projector_input_dim": 32, "projector_output_dim": 32}
    config = Llama4Config(text_config=make_config("llama4_text").to_dict(), vision_config=vision)
    original = Llama4ForConditionalGeneration(config).eval()
    original.save_pretrained("both")
    run("both out --format q8_0")
    whole = load_model("out", model_class=Llama4ForConditionalGeneration)
    torch.testing.assert_close(whole.vision_model.state_dict(), original.vision_model.state_dict())
    assert error(logits(whole), logits(original)) < 0.03
    assert torch.equal(logits(whole), logits(load_model("out")))


def test_unaligned_tensors_and_a_spare_layer(run):
    """The third layer is for multi-token prediction."""
    tensors, config = read(Path("model"))
    tensors["model.layers.2.eh_proj.weight"] = torch.ones(2, 2)
    write(Path("model"), tensors, config | {"num_hidden_layers": 2})
    run("model aligned")
    old = Path("model/model.safetensors").read_bytes()
    size = int.from_bytes(old[:8], "little")
    new = (size + 1).to_bytes(8, "little") + old[8 : 8 + size] + b" " + old[8 + size :]
    Path("model/model.safetensors").write_bytes(new)
    run("model out")
    assert contents("out") == contents("aligned")
    assert b"layers.2." not in contents("out")["model-rest.safetensors"]


def test_a_broken_model_is_no_success_and_blocks_nothing(run):
    model = make_model()
    model.lm_head.weight.data[0, 0] = torch.nan
    model.save_pretrained("broken")
    make_tokenizer().save_pretrained("broken")
    for arguments in ("broken out", "broken other --calibration text"):
        with pytest.raises(SystemExit, match="logits are not finite"):
            run(arguments)
    assert not Path("other").exists()
    assert "Wrote" in run("model out --calibration text")


def test_it_prints_the_size_and_the_divergence_on_tokens_that_it_held_out(run, monkeypatch):
    """A matrix [N, K] of WINT2 takes N K / 4 + N K / 128 (at least N) + 12 N bytes. gate_up
    [256, 64] and down [64, 128] take 4096 + 256 + 3072 and 2048 + 64 + 768, or 3.35 bits each.
    """
    divided, divide = [], texts.divide
    monkeypatch.setattr(texts, "divide", lambda w: divided.append(divide(w)) or divided[0])
    output = run("model out --calibration text")
    assert f"Size: {sum(map(len, contents('out').values())) / 1e6:.1f} MB" in output
    assert "at 3.35 bits a weight" in output
    calibration, (held_out,) = divided[0]
    assert held_out[0].tolist() not in [row for batch in calibration for row in batch.tolist()]
    with torch.no_grad():
        p, q = (load_model(f)(held_out).logits[0, 1:].log_softmax(1) for f in ("model", "out"))
    expected = float((p.exp() * (p - q)).sum(1).mean())
    assert printed_divergence(output) == pytest.approx(expected, rel=0.01)


def test_bits_go_to_the_layer_that_suffers_most(run):
    """Of three layers at 3.35 bits, one at 4.5 makes 3.74, and two make 4.12."""
    model = make_model(num_hidden_layers=3)
    for quiet in (0, 2):
        model.model.layers[quiet].mlp.experts.down_proj.data /= 1000
    model.save_pretrained("model")
    plain, mixed = run("model plain --bits 3.7"), run("model mixed --bits 4.1")
    assert formats("plain") == ["wint2"] * 3
    assert formats("mixed") == ["wint2", "q4_0", "wint2"]
    assert "at 3.74 bits a weight\nIn q4_0: model.layers.1.mlp.experts\n" in mixed
    assert printed_divergence(mixed) < printed_divergence(plain) / 4
    run("model rich --bits 4.5")
    assert formats("rich") == ["q4_0"] * 3


def test_sampling_follows_the_model_in_any_number_of_rounds(run, monkeypatch):
    """With these weights, the likeliest token has nearly all the probability."""
    model = make_model()
    model.lm_head.weight.data *= 1e6
    model.save_pretrained("model")
    sampled, divide = [], texts.divide
    monkeypatch.setattr(texts, "divide", lambda w: sampled.append(torch.tensor(w)) or divide(w))
    monkeypatch.setattr(sampling, "OPENINGS", ["w1 w2", "w3 w4"])
    run("model one")
    monkeypatch.setattr(sampling, "CACHE_BYTES", 200_000)
    run("model several")
    for ids in sampled:
        assert ids[:3, :2].tolist() == [[1, 2], [3, 4], [1, 2]]
        assert torch.equal(model(ids).logits.argmax(2)[:, 1:-1], ids[:, 2:])


def fail_after(monkeypatch, count):
    """A disk that fills up after so many layers. Returns the paths of those saved."""
    saved, save = [], storage.save

    def counted(path, weights):
        if len(saved) == count:
            raise OSError("no space")
        saved.append(path)
        save(path, weights)

    monkeypatch.setattr(quantize.storage, "save", counted)
    return saved


@pytest.mark.parametrize("done", [0, 2, 3])
def test_it_resumes_to_the_same_bytes(run, monkeypatch, done):
    run("model whole --bits 4")
    with monkeypatch.context() as patch, pytest.raises(SystemExit, match="error: no space"):
        fail_after(patch, done)
        run("model out --bits 4")
    assert not Path("out").exists()
    assert not list(Path("out.partial").rglob("config.json"))
    monkeypatch.setattr(texts, "sample", None)
    saved = fail_after(monkeypatch, 9)
    run("model out --bits 4")
    assert len(saved) == 4 - done
    assert contents("out") == contents("whole")


def test_it_resumes_only_the_same_job_and_redoes_a_damaged_layer(run, monkeypatch):
    run("model whole")
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        saved = fail_after(patch, 2)
        run("model out")
    shutil.copytree("model", "other")
    make_model(num_hidden_layers=3, seed=1).save_pretrained("other")
    for arguments, what in (
        ("other out", "model"),
        ("model out --format q4_0", "format"),
        ("model out --calibration text", "calibration"),
    ):
        with pytest.raises(SystemExit, match=f"out.partial was begun with another {what}"):
            run(arguments)
    saved[0].write_bytes(saved[0].read_bytes()[:-4] + b"oops")
    run("model out")
    assert contents("out") == contents("whole")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("model model", "model exists already"),
        ("model text", "text exists already"),
        ("model mine", "mine.partial is in the way"),
        ("text out", "text is a file"),
        ("mine.partial out", "has no config.json"),
        ("no/such/folder out", "is no folder"),
        ("narrow out", "multiple of 64"),
        ("model out --bits 2", "--bits is 2, but must be from 3.36"),
        ("model out --bits nan", "--bits is nan"),
        ("model out --calibration absent", "No such file"),
        ("model out --calibration mine.partial/empty", "too few tokens"),
        ("model out --calibration model/model.safetensors", "is not text in UTF-8"),
    ],
)
def test_bad_arguments_change_nothing(run, arguments, message):
    make_model(intermediate_size=32).save_pretrained("narrow")
    Path("mine.partial").mkdir()
    Path("mine.partial/empty").touch()
    before = {path: path.stat().st_size for path in Path().rglob("*")}
    with pytest.raises(SystemExit, match=f"^error: .*{message}"):
        run(arguments)
    assert {path: path.stat().st_size for path in Path().rglob("*")} == before


TABLE = "| op | \u00b5s |\n| --- | --- |\n" + "| `x[0]` | 1.5 \u00b1 0.2 |\n" * 99
PROSE = (
    "\u201cNo,\u201d said Zo\u00eb \u2013 the caf\u00e9\u2019s owner \u2013 "
    + "\u201cit is \u20ac5.\u201d\n"
    + "She went on counting the coins, and did not look up.\n" * 9
)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
@pytest.mark.parametrize("text", [PROSE, "plain\n" * 2000 + PROSE, "w1 w2\nw3", TABLE], ids=len)
def test_a_text_reads_alike_however_windows_saved_it(tmp_path, encoding, text):
    (tmp_path / "text").write_text(text, encoding, newline="\r\n")
    assert texts.read_text(tmp_path / "text") == text


def test_an_empty_out_keeps_its_mode(run):
    Path("out").mkdir(0o700)
    run("model out --format q8_0 --calibration text")
    assert Path("out").stat().st_mode & 0o777 == 0o700
    assert Path("out/config.json").exists()


@pytest.mark.parametrize(
    ("spill", "name"), [(1 << 30, r"a temporary file in .*out\.partial"), (1, r"\S*model/\S+")]
)
def test_a_file_that_is_too_large_is_named(run, monkeypatch, spill, name):
    monkeypatch.setattr(spilling, "_FILE_BYTES", spill)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (150_000, limits[1]))
    try:
        with pytest.raises(SystemExit, match=f"could not write {name}: .*File too large"):
            run("model out --format q4_0 --calibration text")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_a_wrong_config_is_named(run):
    config = json.loads(Path("model/config.json").read_text())
    Path("model/config.json").write_text(json.dumps(config | {"vocab_size": 1 << 24}))
    with pytest.raises(SystemExit, match=r"^error: .*vocab_size = 16777216"):
        run("model out")


def test_ctrl_c_stops_the_installed_command_and_only_one_may_run(run):
    """Sampling in a process of its own takes seconds."""
    command = [Path(sys.executable).with_name("moeops"), "quantize", "model", "out"]
    heed = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # A background job ignores it.
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, preexec_fn=heed) as process:
        while not Path("out.partial/job.json").exists():
            assert process.poll() is None, process.stderr.read()
            time.sleep(0.01)
        process.send_signal(signal.SIGSTOP)
        try:
            with pytest.raises(SystemExit, match="another process is at work"):
                run("model out")
        finally:
            process.send_signal(signal.SIGINT)
            process.send_signal(signal.SIGCONT)
        assert process.communicate()[1].endswith("The same command goes on from here.\n")
    assert process.returncode == 130
    assert not Path("out").exists()
    run("model out")
    assert formats("out") == ["wint2"] * 3


def test_memory_does_not_grow_with_the_layers(run):
    """Each of 16 layers has 6 MB of experts and 8 MB of attention. A tiny model goes first."""
    sizes = {"hidden_size": 256, "head_dim": 1024, "num_local_experts": 16}
    make_model(num_hidden_layers=16, **sizes).save_pretrained("large")
    make_tokenizer().save_pretrained("large")
    Path("text").write_text(" ".join(WORDS))
    script = """
        import re
        from pathlib import Path
        from moeops._command.quantize import quantize_model

        for model in ("model", "large"):
            quantize_model(model, Path(f"{model}-out"), "q8_0", None, Path("text"))
            print("peak", re.search(r"VmHWM:\\s*(\\d+)", Path("/proc/self/status").read_text())[1])
    """
    small, large = map(int, re.findall(r"peak (\d+)", run_python(script)))
    assert 1024 * (large - small) < os.path.getsize("large/model.safetensors") / 3


def test_a_folder_of_version_1_opens():
    """It is this model in Q8_0."""
    model = make_model(num_hidden_layers=1, hidden_size=32, intermediate_size=32)
    stored = load_model(STORED)
    with torch.no_grad():
        dequantize_experts(stored)
    for name, tensor in stored.state_dict().items():
        assert error(tensor, model.state_dict()[name]) < (0.02 if ".experts." in name else 1e-6)


def test_a_spoiled_folder_is_refused(tmp_path):
    def spoiled(name, change):
        folder = shutil.copytree(STORED, tmp_path / "copy", dirs_exist_ok=True)
        (folder / name).write_bytes(change((folder / name).read_bytes()))
        return folder

    def setting(**changes):
        return spoiled("config.json", lambda old: json.dumps(json.loads(old) | changes).encode())

    with pytest.raises(CheckpointError, match="checksum does not match"):
        load_model(spoiled("moeops-experts-000-q8_0.safetensors", lambda old: old[:-4] + b"oops"))
    with pytest.raises(CheckpointError, match="has version 2, but"):
        load_model(setting(quantization_config={"quant_method": "moeops", "version": 2}))
    with pytest.raises(CheckpointError, match=r"lacks model\.layers\.1\.mlp\.experts"):
        load_model(setting(num_hidden_layers=2))


def test_out_keeps_what_paddles_config_leaves_unsaid(run):
    config = json.loads(
        (path := write_paddle(Path("model"), make_ernie()) / "config.json").read_text()
    )
    del config["rope_parameters"]
    path.write_text(json.dumps(config))
    Path("model/model.safetensors").unlink()
    run("model out --format q8_0 --calibration text")
    found, expected = (load_model(name, dtype=torch.float32) for name in ("out", "model"))
    assert found.config.rope_parameters["rope_theta"] == 1e4
    assert error(logits(found), logits(expected)) < 0.15
