"""The KL divergence of quantized models from their original, with and without moeops-llama."""

import argparse
from contextlib import closing
from pathlib import Path

import numpy as np
from engine import PROMPT, Remote
from numpy.typing import NDArray


def predict(path: Path, windows: list[list[int]], *, ours: bool) -> NDArray[np.float64]:
    """Log probabilities. A window's first token has no context, and is left out."""
    with closing(Remote(str(path), ours=ours)) as engine:
        logits = np.concatenate([engine("logits", w)[1:] for w in windows], dtype=np.float64)
    logits -= logits.max(axis=1, keepdims=True)
    logits -= np.log(np.exp(logits).sum(axis=1, keepdims=True))
    return logits


def mean_and_error(values: NDArray[np.float64]) -> str:
    return f"{values.mean():.4f} ± {values.std() / np.sqrt(len(values)):.4f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path)
    parser.add_argument("original", type=Path)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--windows", type=int, default=4, help=f"of {PROMPT} tokens each")
    arguments = parser.parse_args()
    with closing(Remote(str(arguments.original), ours=False)) as engine:
        tokens = engine("tokenize", arguments.text.read_bytes())
    if len(tokens) < arguments.windows * PROMPT:
        parser.error(f"{arguments.text} has only {len(tokens)} tokens")
    windows = [tokens[i * PROMPT : (i + 1) * PROMPT] for i in range(arguments.windows)]
    original = predict(arguments.original, windows, ours=False)
    print(f"| model | stock | moeops-llama | difference, token by token |\n{'| --- ' * 4}|")
    for path in arguments.models:
        stock, ours = (
            (np.exp(original) * (original - predict(path, windows, ours=ours))).sum(axis=1)
            for ours in (False, True)
        )
        cells = " | ".join(map(mean_and_error, (stock, ours, ours - stock)))
        print(f"| {path.stem} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
