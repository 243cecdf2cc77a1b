"""Times packed FP8, FP4, INT4 and GPTQ layers beside kt-kernel's, on the same tensors.

Both run on one thread, since kt-kernel's pool competes with its caller for a second core.
"""

import statistics
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import moeops
import torch
from kt_kernel import kt_kernel_ext

HIDDEN, WIDTH, EXPERTS, TOP_K = 2048, 768, 128, 8
CALLS = {1: 101, 32: 5, 512: 1}  # for each number of tokens

Layer = Callable[[torch.Tensor, torch.Tensor, torch.Tensor], torch.Tensor]


class Layout(NamedTuple):
    kernels: tuple[str, ...]  # kt-kernel's classes; it gets the fastest that this CPU has
    bits: int
    group: int


LAYOUTS = {
    "fp8": Layout(("AMXFP8_MOE", "AVX2FP8_MOE"), 8, 128),
    "fp4": Layout(("AMXFP4_KGroup_MOE", "AVX2MXFP4_MOE"), 4, 32),
    "int4": Layout(("AMXInt4_KGroup_MOE", "AVX2RawInt4_MOE"), 4, 32),
    "gptq": Layout(("AVX2GPTQInt4_MOE",), 4, 128),
}


def random_weight(format: str, n: int, k: int) -> tuple[moeops.Weight, torch.Tensor]:
    """The weight, and its scales as kt-kernel takes them."""
    if format == "fp8":
        pool = (100 * torch.randn(n + EXPERTS, k)).clamp(-448, 448).to(torch.float8_e4m3fn)
        data = torch.stack([pool[e : e + n] for e in range(EXPERTS)])
        scales = (torch.rand(EXPERTS, n // 128, k // 128) + 0.5) / (100 * k**0.5)
        return moeops.Weight(format, data, scales=scales), scales
    data = torch.randint(256, (EXPERTS, n, k // 2), dtype=torch.uint8)
    if format == "fp4":
        exponents = torch.randint(119, 122, (EXPERTS, n, k // 32), dtype=torch.uint8)
        scales = (exponents.float() - 127).exp2().bfloat16()
        return moeops.Weight(format, data, scales=exponents), scales
    scales = (torch.rand(EXPERTS, n, k // LAYOUTS[format].group) + 0.5) / (4.6 * k**0.5)
    words = data.view(torch.int32)
    if format == "int4":
        return moeops.Weight(format, words, scales=scales.bfloat16()), scales.bfloat16()
    scales = scales.mT.half().contiguous()
    eights = torch.full((EXPERTS, scales.shape[1], n // 8), 0x77777777, dtype=torch.int32)
    return moeops.Weight(format, words.mT.contiguous(), scales=scales, zeros=eights), scales.float()


def kt_layer(pool: Any, kernel: Any, layout: Layout, weights: dict[str, Any]) -> Layer:
    on_gpu, order = torch.zeros(EXPERTS, dtype=torch.bool), torch.arange(EXPERTS)
    config = kt_kernel_ext.moe.MOEConfig(EXPERTS, TOP_K, HIDDEN, WIDTH, on_gpu.data_ptr())
    config.pool, config.max_len = pool.backend_, max(CALLS)
    config.quant_config.bits, config.quant_config.group_size = layout.bits, layout.group
    config.quant_config.zero_point = False
    for name, (weight, scales) in weights.items():
        setattr(config, f"{name}_projs", [[expert.data_ptr() for expert in weight.data]])
        setattr(config, f"{name}_scales", [[expert.data_ptr() for expert in scales]])
    moe = kernel(config)
    pool.submit(moe.load_weights_task(order.data_ptr()))
    pool.sync()

    def run(
        x: torch.Tensor, ids: torch.Tensor, gates: torch.Tensor, _: object = (on_gpu, order)
    ) -> torch.Tensor:
        out, count = torch.empty_like(x), torch.tensor([len(x)], dtype=torch.int32)
        addresses = (tensor.data_ptr() for tensor in (ids, gates, x, out))
        pool.submit(moe.forward_task(count.data_ptr(), TOP_K, *addresses, False))
        pool.sync()
        return out

    return run


def milliseconds(layers: list[Layer], tokens: int) -> list[float]:
    """The median of each. They take turns on the same calls, and must agree."""
    times: list[list[float]] = [[] for _ in layers]
    for _ in range(CALLS[tokens]):
        gates, ids = torch.rand(tokens, EXPERTS).topk(TOP_K)
        x, outputs = torch.randn(tokens, HIDDEN).bfloat16(), []
        for layer, own in zip(layers, times, strict=True):
            start = time.perf_counter()
            outputs.append(layer(x, ids, gates))
            own.append(1e3 * (time.perf_counter() - start))
        for out in outputs[1:]:
            if not (error := (out - outputs[0]).norm() / outputs[0].norm()) < 5e-2:
                raise SystemExit(f"kt-kernel is off by {error:.2g} from moeops")
    return [statistics.median(own) for own in times]


def compare(pool: Any, format: str, layout: Layout) -> None:
    sizes = {"gate": (WIDTH, HIDDEN), "up": (WIDTH, HIDDEN), "down": (HIDDEN, WIDTH)}
    weights = {name: random_weight(format, *size) for name, size in sizes.items()}
    fields: dict[str, Any] = {name: weight for name, (weight, _) in weights.items()}
    experts = moeops.Experts(moeops.Bank(**fields), pack=True)
    kernels = filter(None, (getattr(kt_kernel_ext.moe, name, None) for name in layout.kernels))
    layers: list[Layer] = [lambda *inputs: moeops.layer(experts, *inputs)]
    layers += [kt_layer(pool, kernel, layout, weights) for kernel in kernels]
    for tokens in CALLS:
        ours, *theirs = milliseconds(layers, tokens)
        print(
            f"{format:5} T = {tokens:3}: moeops {ours:7.2f} ms, kt-kernel {min(theirs):8.2f} ms, "
            f"{min(theirs) / ours:.2f} times as long",
            flush=True,
        )


if __name__ == "__main__":
    torch.manual_seed(0)
    torch.set_num_threads(1)
    one_thread = kt_kernel_ext.CPUInfer(1)
    for entry in LAYOUTS.items():
        compare(one_thread, *entry)
