"""Loads a model whose experts stay as the checkpoint has them."""

import copy
import functools
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
import transformers
from huggingface_hub.errors import StrictDataclassError
from transformers.utils.hub import cached_file

from moeops import Experts, MoeError, Weight, _native

from .._activation import recognise
from .._mapped import CheckpointError, MappedFiles
from .._modules import IMPLEMENTATION, ExpertsModule
from .._origin import origin_of_banks
from .._quantized import QuantizedWeights, by_bank
from ..quantize.experts import check_runnable
from ..run import attention
from . import ernie, matrices
from .from_pretrained import load_around_experts
from .gguf_checkpoint import split_gguf
from .gguf_config import check_gguf_config, read_gguf_config
from .gguf_file import parts_of
from .other_tensors import Defer, defer_to_memory
from .packing import gains_from_packing, pack_in_steps, step_for
from .quantized_folder import VARIANT, split_folder
from .safetensors_checkpoint import split_checkpoint
from .scheme import FOLDER_METHOD, read_scheme
from .sizes import check_sizes

_HUB = (
    "cache_dir",
    "force_download",
    "local_files_only",
    "proxies",
    "revision",
    "subfolder",
    "token",
)
# Arguments of from_pretrained, and the values that moeops can honour.
_FIXED: dict[str, tuple[object, ...]] = {
    "device_map": (None, "cpu", torch.device("cpu"), {"": "cpu"}),
    "experts_implementation": (None, IMPLEMENTATION),
    "quantization_config": (None,),
    "state_dict": (None,),
}
# Published as remote code, which is that of another family.
_SAME_AS = {"kimi_k2": "deepseek_v3"}


def load_model(
    name_or_folder: str | os.PathLike[str],
    *,
    pack: bool | None = None,
    experts_only: bool = False,
    model_class: type[transformers.PreTrainedModel] | None = None,
    **kwargs: Any,
) -> Any:
    """Like `AutoModelForCausalLM.from_pretrained`, but the matrices keep the checkpoint's format.

    `pack=True` copies them into the layout that is fastest, and `pack=False` leaves them mapped
    from the files. By default, those that gain from it are packed, but the experts only if all fit
    in memory. `experts_only` decodes the other matrices, and leaves them and attention to PyTorch.
    `kwargs` go to `from_pretrained`.
    """
    files = MappedFiles()
    defer = functools.partial(defer_to_memory, files)
    return load_from(files, defer, name_or_folder, pack, experts_only, model_class, **kwargs)


@torch.inference_mode(False)  # the model must work outside it too
def load_from(
    files: MappedFiles,
    defer: Defer,
    name_or_folder: str | os.PathLike[str],
    pack: bool | None,
    experts_only: bool,
    model_class: type[transformers.PreTrainedModel] | None,
    /,
    **kwargs: Any,
) -> Any:
    for key, allowed in _FIXED.items():
        if (value := kwargs.pop(key, None)) not in allowed:
            raise ValueError(f"load_model runs moeops on the CPU, and cannot take {key}={value!r}")
    if model_class is not None and not issubclass(model_class, transformers.PreTrainedModel):
        raise TypeError(f"model_class is {model_class.__name__}, but must be a PreTrainedModel")
    name = os.fspath(name_or_folder)
    hub = {key: kwargs.pop(key) for key in _HUB if key in kwargs}
    gguf_file = kwargs.pop("gguf_file", None)
    if gguf_file is None and name.endswith(".gguf") and Path(name).is_file():
        name, gguf_file = str(Path(name).parent), name
    elif gguf_file is not None:
        gguf_file = _fetch_gguf(name, Path(gguf_file), hub)
    kwargs.pop("trust_remote_code", None)  # Model cards ask for it, but only stock classes can run.
    wants_report = kwargs.pop("output_loading_info", False)
    chosen = set(kwargs)
    check_sizes(kwargs)
    try:
        config, kwargs = _read_config(name, gguf_file, model_class, hub, kwargs)
    except StrictDataclassError as error:
        raise CheckpointError(f"the config is not valid: {' '.join(str(error).split())}") from error
    check_sizes(config.to_dict())
    scheme = read_scheme(_take_quantization(config))
    model_class, config = _choose_class(model_class, config)
    has_attention = "attn_implementation" in chosen or config._attn_implementation is not None

    if gguf_file is None:
        whole = not chosen & {"config", "num_hidden_layers"}
        split = functools.partial(split_checkpoint, files, defer, scheme, whole, not experts_only)
        if scheme.name == FOLDER_METHOD:
            split, kwargs["variant"] = functools.partial(split_folder, files, defer), VARIANT
        loaded = load_around_experts(
            model_class, name, scheme.name, split, config=config, **hub, **kwargs
        )
    else:
        check_gguf_config(gguf_file, config.get_text_config(), chosen)
        # Given the file, from_pretrained would decode all of it.
        split = functools.partial(split_gguf, files, gguf_file, not experts_only)
        kwargs.update(dtype=_gguf_dtype(kwargs, config), state_dict={})
        loaded = load_around_experts(model_class, None, "GGUF", split, config=config, **kwargs)
    model, report, modules, experts, others = loaded
    model.name_or_path = model.config.name_or_path = name
    model.set_experts_implementation(IMPLEMENTATION)
    if not experts_only:
        matrices.install(model, others, files, pack is not False)
    if not (experts_only or has_attention):
        attention.choose_for(model)
    _install(modules, experts, files, pack)
    return (model, report) if wants_report else model


def _fetch_gguf(name: str, file: Path, hub: dict[str, Any]) -> str:
    path = str(cached_file(name, str(file), **hub))
    for part in parts_of(path):
        cached_file(name, str(file.with_name(part.name)), **hub)
    return path


def _read_config(
    name: str, gguf_file: str | None, model_class: Any, hub: dict[str, Any], kwargs: dict[str, Any]
) -> tuple[Any, dict[str, Any]]:
    """The config, and the arguments that it has no use for."""
    source = kwargs.pop("config", None)
    if isinstance(source, transformers.PreTrainedConfig):
        return copy.deepcopy(source), kwargs
    dtypes = {key: kwargs.pop(key) for key in ("dtype", "torch_dtype") if key in kwargs}
    if source is None and gguf_file:
        return read_gguf_config(gguf_file, kwargs), kwargs | dtypes
    source = source or name
    settings, _ = transformers.PreTrainedConfig.get_config_dict(source, **hub)
    check_sizes(settings)
    kind = settings.get("model_type")
    kwargs = ernie.defaults_for(name, settings) | kwargs | {"return_unused_kwargs": True}
    if model_class is not None:
        config, rest = model_class.config_class.from_pretrained(source, **hub, **kwargs)
    elif kind is None or kind in transformers.CONFIG_MAPPING:
        kwargs |= {"trust_remote_code": False, **hub}
        config, rest = transformers.AutoConfig.from_pretrained(source, **kwargs)
    elif same := _SAME_AS.get(kind):
        settings["model_type"] = same
        config, rest = transformers.CONFIG_MAPPING[same].from_dict(settings, **kwargs)
    else:
        raise _no_class(kind)
    return config, {k: v for k, v in rest.items() if k not in _HUB} | dtypes


def _no_class(kind: str) -> ValueError:
    return ValueError(
        f"transformers itself has no language model for {kind}, and moeops cannot run remote "
        "code. If one of its classes fits, pass that as model_class."
    )


def _take_quantization(config: Any) -> Mapping[str, Any] | None:
    """Without it, transformers builds ordinary layers and asks for no other package."""
    owners = (config, config.get_text_config(decoder=True))
    found = [vars(owner).pop("quantization_config", None) for owner in owners]
    settings: Any = found[0] or found[1]
    return settings.to_dict() if hasattr(settings, "to_dict") else settings  # type: ignore[no-any-return]


def _choose_class(model_class: Any, config: Any) -> tuple[Any, Any]:
    # The mappings go by a class's name, which remote code may share with transformers.
    if type(config).__module__.startswith("transformers_modules."):
        raise ValueError("moeops cannot run remote code: load config without trust_remote_code")
    for classes in (
        transformers.MODEL_FOR_CAUSAL_LM_MAPPING,
        transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING,
    ):
        if model_class is None and type(config) in classes:
            model_class = classes[type(config)]
    if model_class is None:
        raise _no_class(type(config).__name__)
    if model_class.config_class is config.sub_configs.get("text_config"):
        config = config.get_text_config()
    return model_class, config


def _gguf_dtype(kwargs: dict[str, Any], config: Any) -> Any:
    given = (kwargs.get("dtype"), kwargs.pop("torch_dtype", None), config.dtype, torch.float32)
    return next(dtype for dtype in given if dtype not in (None, "auto"))


def _install(
    modules: Mapping[str, ExpertsModule],
    experts: dict[str, dict[str, Weight]],
    files: MappedFiles,
    pack: bool | None,
) -> None:
    total = sum(w.nbytes for weights in experts.values() for w in weights.values())
    step = step_for(total)
    if pack is None and total > _native.room_for_packing():
        pack = False  # The kernel then keeps the busiest of them in memory.
    for name, module in modules.items():
        check_runnable(module)  # again, since from_pretrained may have added an adapter
        weights = experts.pop(name)
        quantized = QuantizedWeights(module, weights, origin_of_banks(by_bank(weights)))
        files.release()
        try:
            if pack or (pack is None and any(map(gains_from_packing, weights.values()))):
                quantized.weights = pack_in_steps(weights, step, files.release)
            Experts(quantized.banks(), **recognise(module, quantized.shapes["down"][2])._asdict())
        except MoeError as error:
            raise CheckpointError(f"moeops cannot run {name}: {error}") from error
        quantized.stamps = files.stamps_behind(
            array for weight in quantized.weights.values() for array in weight.arrays.values()
        )
        quantized.attach(module)
        files.release()
