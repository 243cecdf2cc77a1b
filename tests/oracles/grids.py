"""Prints src/kernels/grids.c, from the codebooks of the `gguf` package."""

import textwrap

import numpy as np
from gguf import quants

HEADER = """\
/* Written by tests/oracles/grids.py. The points are those of the `gguf` package, by the authors of
 * ggml; grid.h says how a word holds one. */
#include "kernels/grid.h"

/* clang-format off */
"""


def points(name):
    """For each point, the place of each of its values among those that the grid uses."""
    kind = getattr(quants, name)
    kind.init_grid()
    return np.searchsorted(kind.grid_map, kind.grid.reshape(kind.grid_shape))


def array(name):
    words = [
        sum(int(code) << (i % 4 * 8 + i // 4 * 4) for i, code in enumerate(point))
        for point in points(name)
    ]
    values = textwrap.fill(" ".join(f"0x{word:08x}," for word in words), 96)
    start = f"const uint32_t moe_{name.lower().replace('1_s', '1')}_points[{len(words)}] = {{"
    return f"{start}\n{textwrap.indent(values, '    ')}\n}};\n"


def source():
    names = ["IQ1_S", "IQ2_XXS", "IQ2_XS", "IQ2_S", "IQ3_XXS", "IQ3_S"]
    return HEADER + "\n".join(map(array, names))


if __name__ == "__main__":
    print(source(), end="")
