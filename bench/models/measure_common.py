"""What the measurements of speed and of quality share."""

import argparse
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from moeops import MoeError
from transformers import AutoModelForCausalLM, AutoTokenizer

FORMATS = ("dense", "q8_0", "q4_0", "wint2")


def positive(text: str) -> int:
    if (value := int(text)) < 1:
        raise argparse.ArgumentTypeError(f"{value} is not positive")
    return value


def make_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add("text", type=Path, help="the text to run the model on")
    add("--model", default="ibm-granite/granite-3.1-1b-a400m-instruct", help="a name or a folder")
    add("--formats", nargs="+", choices=FORMATS, default=FORMATS, help="of the experts")
    return parser


def run(main: Callable[[], None]) -> None:
    try:
        with torch.no_grad():
            main()
    except (OSError, ValueError, NotImplementedError, MoeError) as error:
        raise SystemExit(f"error: {error}") from error


def load_model(name: str, implementation: str, dtype: torch.dtype | str = "auto") -> Any:
    return AutoModelForCausalLM.from_pretrained(
        name, dtype=dtype, experts_implementation=implementation
    )


def load_tokenizer(name: str) -> Any:
    return AutoTokenizer.from_pretrained(name)


def read_tokens(model_name: str, path: Path, count: int) -> torch.Tensor:
    """The text's first `count` tokens, as [1, count]."""
    text = path.read_text(encoding="utf-8")
    ids = load_tokenizer(model_name)(text, verbose=False)["input_ids"]
    if len(ids) < count:
        raise ValueError(f"{path} has {len(ids)} tokens, but {count} are needed")
    return torch.tensor([ids[:count]])


def experts_of(model: torch.nn.Module) -> list[torch.nn.Module]:
    """Known by a flag that transformers gives every experts module."""
    return [module for module in model.modules() if hasattr(module, "is_concatenated")]


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_heading(columns: Sequence[str]) -> None:
    print()
    print_row(*columns)
    print_row(*["---"] * len(columns))
