"""Turns a model's experts into quantized ones, and back."""

import contextlib
import dataclasses
import itertools
from collections.abc import Iterator, Mapping
from typing import Any

import torch

from moeops import MoeError, Weight, pack, quantize

from .. import _families, _matrices, _modules, _progress
from .._activation import recognise
from .._bypass import warn_if_bypassed
from .._modules import Dense, ExpertsModule
from .._origin import origin_of
from .._quantized import QuantizedWeights, quantized_weights, shapes_of
from .feedback import passes, quantize_layer
from .observe import Routed, observe
from .sampling import sample

FORMATS = ("wint2", "q4_0", "q8_0")


def quantize_experts(
    model: torch.nn.Module,
    format: str,
    *,
    importance: Mapping[str, torch.Tensor] | None = None,
    calibration: torch.Tensor | None = None,
    progress: bool = True,
) -> None:
    """Quantizes every expert to "wint2", "q4_0" or "q8_0", packs it, and frees the originals.

    `importance` comes from `gather_importance`. Slower and better is `calibration`, the token ids
    [windows, length] of a sample text, which adds a rotation and error feedback. Given neither,
    WINT2 calibrates on text that the model writes. The model changes only once every layer is
    done, so an error or an interrupt leaves it as it was.
    """
    if str(format).lower() not in FORMATS:
        raise ValueError(f"format is {format!r}, but must be one of {', '.join(FORMATS)}")
    if calibration is not None:
        _check_calibration(calibration, importance)
    with _modules.adapted(model) as modules:
        for name, module in modules.items():
            _rehearse(name, module, format, importance)
        if format.lower() == "wint2" and calibration is None and importance is None:
            calibration = _own_text(model, progress)
        bar = _progress.progress(f"Quantizing to {format}", len(modules), "layer", progress)
        done: dict[ExpertsModule, QuantizedWeights] = {}

        def quantize_once(name: str, routed: Routed | None = None) -> None:
            if modules[name] not in done:
                done[modules[name]] = _quantize(name, modules[name], format, importance, routed)
                bar.update()

        with bar:
            if calibration is not None:
                observe(model, modules, calibration.split(1), quantize_once)
            for name in modules:  # those that no text reached
                quantize_once(name)
        install(model, done)


@torch.inference_mode(False)
def dequantize_experts(model: torch.nn.Module, dtype: torch.dtype | None = None) -> None:
    """Makes all that is quantized ordinary parameters again, by default of the model's dtype."""
    dtype = dtype or next((p.dtype for p in model.parameters()), torch.float32)
    for module in _modules.find_experts(model).values():
        if not (quantized := quantized_weights(module)):
            continue
        tensors = {}
        for name in _modules.projections(module):
            data, bias = quantized.decode(name, dtype)
            data = _modules.to_module_order(module, name, data)
            tensors[f"{name}_proj"] = (data.mT if module.is_transposed else data).contiguous()
            if bias is not None:
                tensors[f"{name}_proj_bias"] = _modules.to_module_order(module, name, bias)
        quantized.detach(module)
        for name, tensor in tensors.items():
            module.register_parameter(name, torch.nn.Parameter(tensor))
    _matrices.restore(model)
    for block in list(model.modules()):
        _families.restore(block)
    warn_if_bypassed(
        model, getattr(getattr(model, "config", None), "_experts_implementation", None)
    )


def check_runnable(module: ExpertsModule) -> None:
    """Raises now what the first forward would, when the originals are gone."""
    _modules.check_supported(module)
    recognise(module, shapes_of(module)["down"][2])


@torch.inference_mode(False)  # the copies must work outside it too
def install(model: torch.nn.Module, new: Mapping[ExpertsModule, QuantizedWeights]) -> None:
    """Swaps the weights in, and lets go of the old ones' memory."""
    # from_pretrained leaves tensors in a mapping of the checkpoint. Its pages, the experts' too,
    # stay resident for as long as any tensor points into it.
    if any(_is_mapped(p) for module in new for p in module.parameters()):
        leaving = {p for module in new for p in module.parameters()}
        for tensor in itertools.chain(model.parameters(), model.buffers()):
            if tensor not in leaving and _is_mapped(tensor):
                tensor.data = tensor.data.clone()
    for module, weights in new.items():
        weights.attach(module)


def _is_mapped(tensor: torch.Tensor) -> bool:
    return tensor.is_cpu and not tensor.untyped_storage().resizable()


def _own_text(model: Any, progress: bool) -> torch.Tensor:
    if not (hasattr(model, "can_generate") and model.can_generate()):
        raise ValueError(
            f"WINT2 needs calibration or importance, and {type(model).__name__} cannot write a "
            "text of its own"
        )
    return torch.tensor(sample(model, model.name_or_path, progress), device="cpu")


def _check_calibration(ids: object, importance: object) -> None:
    if importance is not None:
        raise ValueError("importance is given, but so is calibration, which includes it")
    if not isinstance(ids, torch.Tensor) or ids.dtype not in (torch.int32, torch.int64):
        kind = getattr(ids, "dtype", type(ids).__name__)
        raise TypeError(f"calibration is of type {kind}, but must be a tensor of token ids")
    if ids.ndim != 2 or ids.numel() == 0:
        raise ValueError(
            f"calibration has shape {list(ids.shape)}, but must be [windows, length] and not empty"
        )


def _rehearse(
    name: str, module: ExpertsModule, format: str, importance: Mapping[str, torch.Tensor] | None
) -> None:
    """Quantizes one output of each expert, to meet most errors before the long wait."""
    if quantized := quantized_weights(module):
        if quantized.formats() != {"dense"}:
            raise ValueError(f"{name} is already quantized")
        samples = {key: torch.zeros(e, 1, k) for key, (e, _, k) in quantized.shapes.items()}
    else:
        _modules.check_readable(module)
        check_runnable(module)
        weights = _modules.dense_weights(module, _modules.parameters(module))
        samples = {key: weight.data[:, :1] for key, weight in weights.items()}
    for projection, rows in samples.items():
        _quantize_matrix(f"{name}.{projection}", rows, format, importance)


def _floats(module: ExpertsModule, projection: str) -> Dense:
    """With the gate half first, and a bias of its own."""
    if quantized := quantized_weights(module):
        return quantized.decode(projection, torch.float32)
    data, bias = _modules.dense_weights(module, _modules.parameters(module))[projection]
    return Dense(
        _modules.to_bank_order(module, projection, data).contiguous(),
        None if bias is None else _modules.to_bank_order(module, projection, bias).clone(),
    )


def _each_expert(module: ExpertsModule) -> Iterator[dict[str, Dense]]:
    if not (weights := quantized_weights(module)):
        fields = _modules.dense_fields(module, _modules.parameters(module))
        weights = QuantizedWeights(module, fields, {})
    return weights.each_expert()


def _quantize(
    name: str,
    module: ExpertsModule,
    format: str,
    importance: Mapping[str, torch.Tensor] | None,
    routed: Routed | None,
) -> QuantizedWeights:
    weights = {}
    if routed is None:
        for projection in _modules.projections(module):
            source, bias = _floats(module, projection)
            weight = _quantize_matrix(f"{name}.{projection}", source, format, importance)
            weights[projection] = dataclasses.replace(weight, bias=bias)
    else:
        with _quantizing(name):
            plain = quantize_layer(
                module, passes(module, _each_expert(module), routed), format, routed
            )
            weights = {projection: pack(weight) for projection, weight in plain.items()}
    return QuantizedWeights(module, weights, origin_of(module))


def _quantize_matrix(
    name: str, source: torch.Tensor, format: str, importance: Mapping[str, torch.Tensor] | None
) -> Weight:
    if importance is not None and name not in importance:
        raise ValueError(f"importance has no entry for {name}")
    weighting = None if importance is None else importance[name]
    with _quantizing(name):
        return pack(quantize(source, format, importance=weighting))


@contextlib.contextmanager
def _quantizing(name: str) -> Iterator[None]:
    try:
        yield
    except MoeError as error:
        error.add_note(f"while quantizing {name}; the model is unchanged")
        raise
