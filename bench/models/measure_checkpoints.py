"""Converts a float checkpoint to each layout, and measures load_model on it, and on GGUF files.

PYTHONPATH=tests/python python bench/models/measure_checkpoints.py FOLDER TEXT [GGUF ...]
"""

import multiprocessing
import re
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import torch
import transformers
from checkpoint_layouts import LAYOUTS, quantize_all, read, write
from measure_whole import status
from moeops.transformers import load_model, set_precision

MEASURED = ("fp8", "compressed-fp4", "int4", "gptq", "awq")
TOKENS = 128


def run(path: Path, config: Any, ids: torch.Tensor) -> tuple[Any, int, int, int]:
    """The peaks leave out what the imports take."""
    transformers.logging.disable_progress_bar()
    transformers.MODEL_FOR_CAUSAL_LM_MAPPING[type(config)]
    before = status("VmRSS")
    model = load_model(path, dtype=torch.float32, config=config if path.is_file() else None)
    loading = status("VmHWM") - before
    set_precision(model, "exact")
    with torch.no_grad():
        logits = model(ids, use_cache=False).logits
    running = status("VmHWM") - before
    rest = sum(parameter.nbytes for parameter in model.parameters())
    return logits.numpy(), rest, loading, running


def stored_bytes(path: Path) -> int:
    if path.is_dir():
        tensors = read(path)[0]
        return sum(t.nbytes for n, t in tensors.items() if re.search(r"\.experts\.|put_linear", n))
    import gguf

    return sum(t.n_bytes for t in gguf.GGUFReader(path).tensors if "_exps" in t.name)


def main(name: str, text: str, *ggufs: str) -> None:
    folder = Path(name)
    tensors, settings = read(folder)
    config = transformers.AutoConfig.from_pretrained(folder)
    ids = transformers.AutoTokenizer.from_pretrained(folder)(Path(text).read_text()[:4000])
    ids = torch.tensor([ids["input_ids"][:TOKENS]])

    def stock(values: dict[str, torch.Tensor]) -> Any:
        kind: Any = transformers.MODEL_FOR_CAUSAL_LM_MAPPING[type(config)]
        model = kind.from_pretrained(None, config=config, state_dict=values, dtype=torch.float32)
        with torch.no_grad():
            return model(ids).logits

    def report(label: str, path: Path, expected: Any) -> None:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            logits, rest, loading, running = pool.submit(run, path, config, ids).result()
        logits, experts = torch.from_numpy(logits), stored_bytes(path)
        same = (logits.argmax(-1) == original.argmax(-1)).double().mean()
        cells = [f"{size / 1e6:.0f}" for size in (experts, rest, loading, running)]
        cells.insert(3, f"{max(loading - rest, 0) / experts:.2f}")
        cells += [
            "" if expected is None else f"{(logits - expected).norm() / expected.norm():.0e}",
            f"{same:.0%}",
        ]
        print("|", " | ".join([label, *cells]), "|", flush=True)

    original = stock(tensors)
    report("bf16", folder, original)
    for path in map(Path, ggufs):
        report(path.name, path, None)
    for name in MEASURED:
        stored, values = quantize_all(tensors, LAYOUTS[name])
        with tempfile.TemporaryDirectory() as temporary:
            path = write(Path(temporary), stored, settings, LAYOUTS[name].config)
            report(name, path, stock(values))
        del stored, values


if __name__ == "__main__":
    transformers.logging.disable_progress_bar()
    main(*sys.argv[1:])
