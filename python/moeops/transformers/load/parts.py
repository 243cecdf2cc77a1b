"""Takes the tensors of one quantized matrix from a checkpoint, and checks their shapes."""

import torch

from moeops import MoeError, Weight
from moeops._call import Call
from moeops._weights import check_weight

from .._mapped import CheckpointError
from .scheme import Scheme

Tensors = dict[str, torch.Tensor]


def checked_shape(name: str, weight: Weight) -> tuple[int, int, int]:
    """(E, N, K), once all the tensors agree on it."""
    try:
        return check_weight(Call("moe_weight_shape"), weight)
    except MoeError as error:
        raise CheckpointError(f"{name} is not valid {weight.format.upper()}: {error}") from error


def take(tensors: Tensors, layout: str, *names: str) -> torch.Tensor:
    """The first of `names` that is there."""
    for name in names:
        if name in tensors:
            return tensors.pop(name)
    raise CheckpointError(f"the checkpoint lacks {names[0]}, which {layout} needs")


def optional(tensors: Tensors, scheme: Scheme, stem: str, word: str) -> torch.Tensor | None:
    if word in scheme.required:
        return take(tensors, "its config", stem + word)
    return tensors.pop(stem + word, None)


def group_of(scheme: Scheme, n: int, k: int, scales: tuple[int, ...]) -> dict[str, int]:
    """The declared group that gives `scales` its shape. Without one, the shapes must tell."""
    for outputs, inputs in scheme.groups:
        if (-(-n // outputs), -(-k // inputs)) == scales:
            return {"group_outputs": outputs, "group_inputs": inputs}
    return {}


def matrix_shape(name: str, tensor: torch.Tensor) -> tuple[int, int]:
    if tensor.ndim not in (2, 3):
        raise CheckpointError(f"{name} has the shape {list(tensor.shape)}, but is quantized")
    return tensor.shape[-2], tensor.shape[-1]
