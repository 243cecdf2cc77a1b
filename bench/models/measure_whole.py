"""Times load_model, in turns with `experts_only=True`, and gives its peak memory. Needs Linux."""

import argparse
import re
import statistics
import time
from pathlib import Path
from typing import Any

import torch
from moeops.transformers import load_model


def status(key: str) -> int:
    return 1024 * int(re.findall(rf"{key}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


@torch.inference_mode()
def seconds(model: Any, prompt: int, decoded: int) -> list[float]:
    """For the prompt, and then for each token."""
    ids = torch.randint(model.config.vocab_size, (1, prompt + decoded))
    cache, steps = None, []
    for step in ids.split([prompt] + [1] * decoded, 1):
        start = time.perf_counter()
        cache = model(step, cache=cache, use_cache=True, logits_to_keep=1).cache
        steps.append(time.perf_counter() - start)
    return steps


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a name, a folder or a GGUF file")
    parser.add_argument("--prompt", type=int, default=2048)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    before = status("VmRSS")
    models = {"default": load_model(args.model)}
    seconds(models["default"], 8, 32)
    print(f"Loading and decoding peak at {(status('VmHWM') - before) / 1e6:.0f} MB more.")
    models["experts_only"] = load_model(args.model, experts_only=True)
    rounds: dict[str, list[tuple[float, float]]] = {name: [] for name in models}
    for name in list(models) * args.rounds:
        prompt = args.prompt / seconds(models[name], args.prompt, 0)[0]
        rounds[name].append((prompt, 1 / statistics.median(seconds(models[name], 8, 32))))
    for name, speeds in rounds.items():
        prompt, decoding = map(statistics.median, zip(*speeds, strict=True))
        print(f"{name}: {prompt:.0f} tokens a second in a prompt, {decoding:.1f} in decoding")


if __name__ == "__main__":
    main()
