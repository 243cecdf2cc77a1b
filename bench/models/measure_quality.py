"""Measures how far each format moves a model's predictions from those of stock transformers."""

import argparse
import math
from collections.abc import Iterator, Sequence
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


def load_with_f32_body(name: str) -> Any:
    """The experts keep the checkpoint's dtype; nothing else rounds, so all error is theirs."""
    model = load_model(name, "moeops")
    experts = {p for module in experts_of(model) for p in module.parameters()}
    for parameter in set(model.parameters()) - experts:
        parameter.data = parameter.data.float()
    return model


def bits_of(model: Any) -> float:
    """For each weight of the experts, once they are unpacked."""
    size = count = 0
    for module in experts_of(model):
        weights: Iterator[Any] = module.parameters()
        if quantized := getattr(module, "moeops_weights", None):
            packed = quantized.weights.values()
            weights = (moeops.unpack(w) if w.format == "packed" else w for w in packed)
        for weight in weights:
            size, count = size + weight.nbytes, count + math.prod(weight.shape)
    return 8 * size / count


def variants(args: argparse.Namespace) -> Iterator[tuple[str, Any]]:
    """Each row's label and model."""

    def quantized(format: str, **options: Any) -> Any:
        model = load_with_f32_body(args.model)
        if format != "dense":
            moeops.transformers.quantize_experts(model, format, **options)
        return model

    for format in args.formats:
        yield format, quantized(format)
    if args.calibration and (formats := [f for f in args.formats if f in CALIBRATED]):
        importance = moeops.transformers.gather_importance(
            load_with_f32_body(args.model),
            load_tokenizer(args.model),
            args.calibration.read_text(encoding="utf-8"),
            max_tokens=args.calibration_tokens,
            context=args.context,
        )
        for format in formats:
            yield f"{format} with importance", quantized(format, importance=importance)
    for path in args.saved:
        if path.is_dir():
            model = moeops.transformers.load_model(path, dtype=torch.float32)
        else:
            model = load_with_f32_body(args.model)
            moeops.transformers.load_experts(model, path, pack=True)
        yield path.name, model


def main() -> None:
    parser = make_parser(__doc__)
    add = parser.add_argument
    add("--calibration", type=Path, help=f"another text: adds {CALIBRATED} with its importance")
    add("--calibration-tokens", type=positive, default=12288, help="the most of it to read")
    add("--saved", nargs="+", type=Path, default=[], help="models' folders, or files of experts")
    add("--skip", type=int, default=0, help="tokens to pass over, at the start of the text")
    add("--tokens", type=positive, default=1024, help="how many of the text to read")
    add("--context", type=positive, default=512, help="tokens in a window")
    args = parser.parse_args()
    if min(args.tokens, args.context) < 2 or args.skip < 0:
        parser.error("--tokens and --context must be at least 2, and --skip at least 0")
    ids = read_tokens(args.model, args.text, args.skip + args.tokens + 1)[:, args.skip :]
    windows = torch.split(ids[:, :-1], args.context, dim=1)
    following = torch.cat([part[1:] for part in torch.split(ids[0, 1:], args.context)])

    stock = load_model(args.model, "eager", torch.float32)
    original = predict(stock, windows)

    def print_scores(label: str, model: Any) -> None:
        fast = score(original, predict(model, windows), following)
        moeops.transformers.set_precision(model, "exact")
        exact = score(original, predict(model, windows), following)
        divergences = mean_and_error(fast.divergences), mean_and_error(exact.divergences)
        others = f"{fast.agreement:.1%}", f"{fast.perplexity:.2f}"
        print_row(label, f"{bits_of(model):.2f}", *divergences, *others)

    print_heading(["experts", "bits", "KL", "KL, EXACT", "same top token", "perplexity"])
    print_scores("original", stock)
    del stock
    for label, model in variants(args):
        print_scores(label, model)


if __name__ == "__main__":
    run(main)
