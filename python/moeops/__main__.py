"""The `moeops` command."""

import argparse
import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

from . import MoeError, __version__


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="moeops", description="Mixture-of-Experts on the CPU.")
    parser.add_argument("--version", action="version", version=__version__)
    about = "Quantize a model's experts, a layer at a time, into a folder that load_model opens."
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    quantize = commands.add_parser("quantize", help="quantize a model's experts", description=about)
    add = quantize.add_argument
    add("model", metavar="MODEL", help="a model's folder, or its name on the Hugging Face hub")
    add("out", metavar="OUT", type=Path, help="the folder to make")
    formats = ("wint2", "q4_0", "q8_0")
    add("--format", type=str.lower, choices=formats, default="wint2", help="(default: wint2)")
    add("--bits", type=float, help="with wint2: keep layers in Q4_0, up to so many bits a weight")
    add("--calibration", metavar="FILE", type=Path, help="varied text (default: the model's own)")
    arguments = parser.parse_args()
    if arguments.bits is not None and arguments.format != "wint2":
        quantize.error("--bits needs --format wint2")
    return arguments


def _quantize(arguments: argparse.Namespace) -> None:
    try:
        from ._command.quantize import quantize_model
    except ImportError as error:
        sys.exit(f"error: {error}. This command needs: pip install 'moeops[transformers]'")
    try:
        quantize_model(**vars(arguments))
    except (OSError, ValueError, NotImplementedError, MemoryError, MoeError) as error:
        words = [str(error) or type(error).__name__, *getattr(error, "__notes__", ())]
        sys.exit(f"error: {', '.join(words)}")


def main() -> None:
    arguments = _parse()
    # A matrix can take minutes, and Python sees signals only between calls. So this thread just
    # waits. What is on disk is in order at every moment.
    try:
        job = ThreadPoolExecutor(1).submit(_quantize, arguments)
        while not job.done():
            wait([job], 0.1)  # A signal that reaches another thread does not end a wait.
        job.result()
    except KeyboardInterrupt:
        os.write(2, b"\nStopped. The same command goes on from here.\n")
        os._exit(128 + signal.SIGINT)


if __name__ == "__main__":
    main()
