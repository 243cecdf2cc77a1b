"""Maps a GGUF model, in one file or several, through the reader of the `gguf` package."""

import dataclasses
import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from numpy.typing import DTypeLike, NDArray


class ModelError(Exception):
    """The model cannot be run, for the reason in the message."""


@dataclasses.dataclass(frozen=True)
class Tensor:
    """`shape` is outermost first. `memory` runs from the tensor to the end of its file."""

    type: int
    shape: tuple[int, ...]
    memory: NDArray[np.uint8]


@dataclasses.dataclass(frozen=True)
class Model:
    fields: dict[str, gguf.ReaderField]
    tensors: dict[str, Tensor]

    def get(self, key: str) -> Any:
        """A value of the metadata, or None."""
        return self.fields[key].contents() if key in self.fields else None


class Reader(gguf.GGUFReader):
    """Replaces two private steps of the reader, which is why its version is pinned."""

    def __init__(self, path: Path) -> None:
        self.found: dict[str, Tensor] = {}
        super().__init__(path)

    def _get(
        self, offset: int, dtype: DTypeLike, count: int = 1, override_order: object = None
    ) -> NDArray[Any]:
        """The stock step reads short at the end of the file, and is slow on a vocabulary."""
        if self.byte_order != "I":
            raise ModelError("the file is big-endian, but only little-endian ones can be run")
        if offset + np.dtype(dtype).itemsize * int(count) > self.data.size:
            raise ModelError(f"the file is truncated: its {self.data.size} bytes end in the header")
        return np.ndarray(int(count), dtype, self.data, offset)

    def _build_tensors(self, start_offs: int, fields: list[gguf.ReaderField]) -> None:
        """The stock step gives up on the whole file if one type is newer than the package."""
        for field in fields:
            dims, (type,), (offset,) = (part.tolist() for part in field.parts[3:])
            start = int(start_offs) + offset
            # A tensor of an unknown type takes a byte at least.
            count = math.prod(dims)
            block, block_bytes = gguf.GGML_QUANT_SIZES.get(type, (count or 1, 1))
            end = start + count // block * block_bytes
            if end > self.data.size:
                raise ModelError(
                    f"the file is truncated: it has {self.data.size} bytes, "
                    f"but {field.name} needs {end}"
                )
            self.found[field.name] = Tensor(type, tuple(dims[::-1]), np.asarray(self.data[start:]))


def read_file(path: Path) -> Model:
    try:
        with path.open("rb") as file:
            magic = file.read(4)
        if not magic:
            raise ModelError("the file is empty")
        if not b"GGUF".startswith(magic):
            raise ModelError(f"this is not a GGUF file: it starts with {magic!r}")
        reader = Reader(path)
    except OSError as error:
        raise ModelError(f"{path}: cannot open the file: {error.strerror}") from error
    except ModelError as error:
        raise ModelError(f"{path}: {error}") from error
    except (ValueError, KeyError, RecursionError) as error:
        raise ModelError(f"{path}: the gguf package cannot read the header: {error}") from error
    return Model(reader.fields, reader.found)


def part_paths(path: Path, count: Any) -> list[Path]:
    """All the parts of a model, given one of them and its split.count."""
    if count in (None, 0, 1):
        return [path]
    match = re.fullmatch(r"(.*)-\d{5}-of-(\d{5})(\.gguf)", path.name, re.IGNORECASE)
    if not match or int(match[2]) != count:
        raise ModelError(
            f"{path} is one of {count} parts, but the others cannot be found, "
            f"since its name does not end in -NNNNN-of-{count:0>5}.gguf"
        )
    stem, total, suffix = match.groups()
    return [path.with_name(f"{stem}-{i + 1:05}-of-{total}{suffix}") for i in range(int(total))]


def read_model(named: Sequence[Path]) -> Model:
    """`named` is one file, or any of the parts of one model."""
    given = read_file(named[0])
    paths = part_paths(named[0], given.get(gguf.Keys.Split.LLM_KV_SPLIT_COUNT))
    # A model store may link each part to a file of another name, so only folders are resolved.
    places = [(path.parent.resolve(), path.name) for path in paths]
    for path in named:
        if (path.parent.resolve(), path.name) not in places:
            raise ModelError(f"{path} is not a part of {named[0]}; name one model at a time")
    if len(paths) == 1:
        return given
    if missing := [str(path) for path in paths if not path.exists()]:
        raise ModelError(f"the model has {len(paths)} parts; missing: {', '.join(missing)}")
    parts = [given if path == named[0] else read_file(path) for path in paths]
    for index, part in enumerate(parts):
        if part.get(gguf.Keys.Split.LLM_KV_SPLIT_NO) != index:
            raise ModelError(f"{paths[index]}: its header does not say that it is part {index + 1}")
    return Model(parts[0].fields, {n: t for part in parts for n, t in part.tensors.items()})
