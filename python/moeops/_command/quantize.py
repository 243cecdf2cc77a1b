"""Quantizes a model into a folder, a layer at a time."""

import collections
import hashlib
import math
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import torch
import transformers

from moeops import MoeError, storage
from moeops._arrays import DTYPE_NAMES
from moeops._weights import describe_format
from moeops.transformers._modules import Dense
from moeops.transformers._progress import progress
from moeops.transformers._quantized import quantized_weights, shapes_of
from moeops.transformers.load import quantized_folder
from moeops.transformers.quantize.feedback import Pass, passes, quantize_layer
from moeops.transformers.quantize.observe import EnoughError, Routed, observe

from . import divergence, texts
from .source import Source, copy_small_files, find_folder
from .work import Work

BETTER = "q4_0"  # for the layers that --bits spares

Formats = Mapping[str, str]  # by the names of the experts modules


def quantize_model(
    model: str, out: Path, format: str, bits: float | None, calibration: Path | None
) -> None:
    transformers.logging.disable_progress_bar()
    text = None if calibration is None else texts.read_text(calibration)
    folder = find_folder(model)
    with ExitStack() as exits:
        work = Work(out, exits)
        print(f"Opening {model}", file=sys.stderr)
        source = Source(model, work.folder, exits)
        budget = _budget(source, format, bits)
        read = (
            None if text is None else texts.from_text(source, folder, Path(str(calibration)), text)
        )
        identity = _identity(source, folder)
        work.claim({"model": identity, "format": format, "calibration": read})
        batches = texts.divide(
            read or work.once("tokens", lambda: texts.from_model(source, folder))
        )
        job = _Job(source, work, batches.calibration)
        formats = job.choose(format, budget)
        job.quantize(formats)
        files = job.paths(formats)
        divergences = divergence.measure(source, batches.held_out, files)
        work.keep_only(files.values())
        copy_small_files(folder, work.result)
        quantized_folder.write(
            work.result, folder / "config.json", source.rest(), files.values(), source.files
        )
        work.finish()
    _report(source, work.out, formats, divergences, str(calibration or "the model's own text"))


class _Job:
    def __init__(self, source: Source, work: Work, batches: Sequence[torch.Tensor]) -> None:
        self.source, self.work, self.batches = source, work, batches

    def paths(self, formats: Formats) -> dict[str, Path]:
        return {
            name: self.work.result / quantized_folder.experts_name(number, formats[name])
            for number, name in enumerate(self.source.modules)
        }

    def choose(self, format: str, budget: int) -> Formats:
        """Spends `budget` bytes on the layers where each gains most."""
        modules = self.source.modules
        formats = dict.fromkeys(modules, format)
        costs = {name: _bytes(m, BETTER) - _bytes(m, format) for name, m in modules.items()}
        if budget < max(min(costs.values()), 1):
            return formats
        if budget >= sum(costs.values()):
            return dict.fromkeys(modules, BETTER)

        def rank() -> dict[str, float]:
            self.quantize(formats)
            return divergence.harms(self.source, self.batches, self.paths(formats))

        harms = self.work.once("harms", rank)
        for name in sorted(modules, key=lambda name: -harms[name] / costs[name]):
            if costs[name] <= budget:
                formats[name] = BETTER
                budget -= costs[name]
        return formats

    def quantize(self, formats: Formats) -> None:
        """Writes the files that are not there yet. The text still passes through the others."""
        source = self.source
        todo = {name: path for name, path in self.paths(formats).items() if not _is_whole(path)}
        if not todo:
            return
        counts = {name: shapes_of(module)["down"][0] for name, module in source.modules.items()}
        title = f"Quantizing {len(todo)} of {len(formats)} layers"

        # A layer that is done takes the same steps, so that a resumed job gives the same bits.
        def visit(name: str, routed: Routed) -> torch.Tensor:
            out = torch.zeros_like(routed.hidden_states)
            experts = passes(source.modules[name], self._experts(name), routed, out)
            if name in todo:
                self._write(name, _counted(experts, bar), formats[name], routed, todo.pop(name))
            else:
                collections.deque(experts, maxlen=0)
            if not todo:
                raise EnoughError
            return out

        with progress(title, sum(counts[name] for name in todo), "expert") as bar:
            observe(source.model, source.modules, self.batches, visit)
            for name in list(todo):  # those that no text reaches
                nothing = torch.zeros(0, shapes_of(source.modules[name])["down"][1])
                with suppress(EnoughError):
                    visit(name, Routed(nothing, nothing.long(), nothing))

    def _experts(self, name: str) -> Iterator[dict[str, Dense]]:
        own: Any = quantized_weights(self.source.modules[name])
        for expert in own.each_expert():
            self.source.files.release()
            yield expert

    def _write(
        self, name: str, experts: Iterator[Pass], format: str, routed: Routed, path: Path
    ) -> None:
        try:
            weights = quantize_layer(self.source.modules[name], experts, format, routed)
        except MoeError as error:
            error.add_note(f"while quantizing {name}")
            raise
        storage.save(path, {f"{name}.{key}": weight for key, weight in weights.items()})


def _counted(experts: Iterator[Pass], bar: Any) -> Iterator[Pass]:
    for expert in experts:
        yield expert
        bar.update()


def _is_whole(path: Path) -> bool:
    try:
        storage.load(path)
    except (FileNotFoundError, storage.StorageError):
        return False
    return True


def _identity(source: Source, folder: Path) -> str:
    """Changes with the config, and with the size or time of any file of weights."""
    stats = [(path.name, path.stat().st_size, path.stat().st_mtime) for path in source.files.paths]
    return hashlib.sha256((folder / "config.json").read_bytes() + repr(stats).encode()).hexdigest()


def _weights(source: Source) -> int:
    shapes = (shape for module in source.modules.values() for shape in shapes_of(module).values())
    return sum(map(math.prod, shapes))


def _bytes(module: Any, format: str) -> int:
    """It raises MoeError if the format cannot hold these shapes."""
    return sum(
        math.prod(shape) * getattr(torch, DTYPE_NAMES[dtype]).itemsize
        for sizes in shapes_of(module).values()
        for dtype, shape in describe_format("moe_quantize", format, *sizes).values()
    )


def _budget(source: Source, format: str, bits: float | None) -> int:
    """The bytes that --bits leaves over."""
    least = sum(_bytes(module, format) for module in source.modules.values())
    if bits is None:
        return 0
    if not (floor := 8 * least / _weights(source)) <= bits <= 32:
        raise ValueError(
            f"--bits is {bits:g}, but must be from {math.ceil(100 * floor) / 100}, which {format} "
            "takes in this model, to 32"
        )
    return int(bits * _weights(source) / 8) - least


def _report(
    source: Source, out: Path, formats: Formats, divergences: torch.Tensor, text: str
) -> None:
    experts = sum(_bytes(source.modules[name], format) for name, format in formats.items())
    total = sum(path.stat().st_size for path in out.iterdir())
    print(f"Wrote {out}")
    print(
        f"Size: {total / 1e6:,.1f} MB, of which the experts take {experts / 1e6:,.1f} MB, "
        f"at {8 * experts / _weights(source):.2f} bits a weight"
    )
    if len(set(formats.values())) > 1:
        print(f"In {BETTER}: {', '.join(name for name in formats if formats[name] == BETTER)}")
    error = divergences.std(correction=0) / math.sqrt(len(divergences))
    print(
        f"KL divergence: {divergences.mean():.3g} +/- {error:.1g} nats, "
        f"on {len(divergences)} held-out tokens of {text}"
    )
