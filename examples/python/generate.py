"""Generates text with a pretrained Mixture-of-Experts model whose experts run on moeops."""

import argparse
from pathlib import Path
from typing import Any

import moeops.transformers
import torch
from transformers import AutoTokenizer, TextStreamer


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add("prompt", nargs="?", default="Why is the sky blue?", help="what to ask")
    add("--model", default="ibm-granite/granite-3.1-1b-a400m-instruct", help="name, folder or GGUF")
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--format", choices=["q8_0", "q4_0", "wint2"], help="quantize the experts")
    source.add_argument("--load", type=Path, help="take quantized experts from this file")
    add("--calibration", type=Path, help="with --format: calibrate on this text")
    add("--save", type=Path, help="with --format: save the quantized experts to this file")
    add("--precision", choices=["fast", "exact"], default="fast", help="of the activations")
    add("--tokens", type=int, default=64, help="the most to generate")
    args = parser.parse_args()
    if (args.calibration or args.save) and not args.format:
        parser.error("--calibration and --save need --format")
    if args.save and not args.save.parent.is_dir():
        parser.error(f"{args.save.parent} is not a folder")
    return args


def read_windows(tokenizer: Any, path: Path) -> torch.Tensor:
    """The start of a text, as at most 24 windows of 512 tokens."""
    ids = tokenizer(path.read_text(encoding="utf-8"), verbose=False)["input_ids"]
    if not ids:
        raise ValueError(f"{path} has no tokens")
    length = min(len(ids), 512)
    return torch.tensor(ids).unfold(0, length, length)[:24]


def main() -> None:
    args = parse_arguments()
    path = Path(args.model)
    source, file = (path.parent, path.name) if path.suffix == ".gguf" else (args.model, None)
    tokenizer: Any = AutoTokenizer.from_pretrained(
        source, gguf_file=file, clean_up_tokenization_spaces=False
    )
    replaced = args.format or args.load
    model: Any = moeops.transformers.load_model(args.model, pack=False if replaced else None)
    moeops.transformers.set_precision(model, args.precision)

    if args.load:
        moeops.transformers.load_experts(model, args.load, pack=True)
    elif args.format:
        calibration = read_windows(tokenizer, args.calibration) if args.calibration else None
        moeops.transformers.quantize_experts(model, args.format, calibration=calibration)
        if args.save:
            moeops.transformers.save_experts(model, args.save)

    if tokenizer.chat_template:
        chat = [{"role": "user", "content": args.prompt}]
        inputs = tokenizer.apply_chat_template(chat, add_generation_prompt=True)
    else:
        inputs = tokenizer(args.prompt)
    ids = torch.tensor([inputs["input_ids"]])
    model.generate(
        ids,
        attention_mask=torch.ones_like(ids),
        max_new_tokens=args.tokens,
        do_sample=False,
        streamer=TextStreamer(tokenizer, skip_prompt=True, skip_special_tokens=True),
    )


if __name__ == "__main__":
    try:
        main()
    except (OSError, ValueError, NotImplementedError, moeops.MoeError) as error:
        raise SystemExit(f"error: {error}") from error
