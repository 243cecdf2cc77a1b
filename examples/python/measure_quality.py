"""Measures how far each format moves a model's predictions from those of stock transformers."""

import argparse
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import moeops.transformers
import torch
from measure_common import (
    experts_of,
    load_model,
    load_tokenizer,
    make_parser,
    positive,
    print_heading,
    print_row,
    read_tokens,
    run,
)

CALIBRATED = ("q4_0", "wint2")


class Score(NamedTuple):
    divergences: torch.Tensor  # each token's KL(original || this), in nats
    agreement: float  # how often both find the same token likeliest
    perplexity: float


def predict(model: Any, windows: Sequence[torch.Tensor]) -> torch.Tensor:
    """The log probabilities of each next token, as [tokens, vocabulary].

    A window's first position is left out. It has no context, and its divergence can be a hundred
    times the others', which would drown them.
    """
    return torch.cat([model(w, use_cache=False).logits[0, 1:].log_softmax(-1) for w in windows])


def score(original: torch.Tensor, predicted: torch.Tensor, following: torch.Tensor) -> Score:
    """Sums in f64, a token at a time, because the smallest divergences are below f32's noise."""
    pairs = (
        (p.double().log_softmax(0), q.double().log_softmax(0))
        for p, q in zip(original, predicted, strict=True)
    )
    return Score(
        torch.stack([(p.exp() * (p - q)).sum() for p, q in pairs]),
        float((original.argmax(-1) == predicted.argmax(-1)).double().mean()),
        math.exp(torch.nn.functional.nll_loss(predicted, following)),
    )


def mean_and_error(values: torch.Tensor) -> str:
    """The standard error takes the tokens to be independent."""
    return f"{values.mean():.3g} ± {values.std(correction=0) / math.sqrt(len(values)):.1g}"


def print_scores(scores: dict[str, tuple[Score, Score]]) -> None:
    print_heading(["experts", "KL, FAST", "KL, EXACT", "same top token, FAST", "perplexity, FAST"])
    for label, (fast, exact) in scores.items():
        divergences = mean_and_error(fast.divergences), mean_and_error(exact.divergences)
        print_row(label, *divergences, f"{fast.agreement:.1%}", f"{fast.perplexity:.2f}")
    # Token by token, since much of a row's error is the text's, and is shared by the other rows.
    for format in CALIBRATED:
        if weighted := scores.get(f"{format} with importance"):
            change = weighted[0].divergences - scores[format][0].divergences
            print(f"\nImportance changes the KL of {format} by {mean_and_error(change)}.")


def load_with_f32_body(name: str) -> Any:
    """The experts keep the checkpoint's dtype; nothing else rounds, so all error is theirs."""
    model = load_model(name, "moeops")
    experts = {p for module in experts_of(model) for p in module.parameters()}
    for parameter in set(model.parameters()) - experts:
        parameter.data = parameter.data.float()
    return model


def calibrate(args: argparse.Namespace) -> dict[str, dict[str, Any]]:
    """The options of `quantize_experts` for each way to use the calibration text."""
    text, tokenizer = args.calibration.read_text(encoding="utf-8"), load_tokenizer(args.model)
    importance = moeops.transformers.gather_importance(
        load_with_f32_body(args.model),
        tokenizer,
        text,
        max_tokens=args.calibration_tokens,
        context=args.context,
    )
    ids = tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"]
    ids = torch.tensor(ids[: args.calibration_tokens])
    length = min(args.context, len(ids))
    return {
        "importance": {"importance": importance},
        "feedback": {"calibration": ids.unfold(0, length, length)},
    }


def main() -> None:
    parser = make_parser(__doc__)
    add = parser.add_argument
    add("--calibration", type=Path, help=f"another text: adds {CALIBRATED} calibrated on it")
    add("--calibration-tokens", type=positive, default=12288, help="the most of it to read")
    add("--tokens", type=positive, default=1024, help="how many of the text to read")
    add("--context", type=positive, default=512, help="tokens in a window")
    args = parser.parse_args()
    if min(args.tokens, args.context) < 2:
        parser.error("--tokens and --context must be at least 2")
    ids = read_tokens(args.model, args.text, args.tokens + 1)
    windows = torch.split(ids[:, :-1], args.context, dim=1)
    following = torch.cat([part[1:] for part in torch.split(ids[0, 1:], args.context)])

    variants: list[tuple[str, str, dict[str, Any]]] = [(f, f, {}) for f in args.formats]
    if args.calibration and set(CALIBRATED) & set(args.formats):
        for method, options in calibrate(args).items():
            variants += [
                (f"{f} with {method}", f, options) for f in args.formats if f in CALIBRATED
            ]

    original = predict(load_model(args.model, "eager", torch.float32), windows)
    baseline = score(original, original, following)
    scores = {"original": (baseline, baseline)}
    for label, format, options in variants:
        model = load_with_f32_body(args.model)
        if format != "dense":
            moeops.transformers.quantize_experts(model, format, **options)
        fast = score(original, predict(model, windows), following)
        moeops.transformers.set_precision(model, "exact")
        exact = score(original, predict(model, windows), following)
        scores[label] = fast, exact
    print_scores(scores)


if __name__ == "__main__":
    run(main)
