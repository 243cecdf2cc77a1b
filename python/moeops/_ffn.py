"""Running the experts, or one of their projections."""

import sys
from collections.abc import Callable, Sequence
from typing import Any

from . import _native
from ._arrays import A, Array
from ._arrays._dlpack import adopt, adopting
from ._arrays._libraries import library_of
from ._call import Call, axis
from ._experts import Experts, run_layer, run_on
from ._weights import Weight, as_weight, weight_fields


def layer(
    experts: Experts,
    x: A,
    expert_ids: Array,
    weights: "Array | None" = None,
    *,
    expert_map: "Array | None" = None,
    accumulate: bool = False,
    precision: str = "fast",
    out: A | None = None,
    weigh_inputs: bool = False,
) -> A:
    """Returns `out` [T, H]: `out[t]` sums `weights[t, j] * expert[expert_ids[t, j]](x[t])` over j.

    Id -1 is skipped. With `expert_map`, the ids index that map, whose entry is the local expert or
    -1. `out` may be `x` itself; with `accumulate`, the sum is added to what it holds. `precision`
    is "fast", which may round the activations to int8 or bf16, or "exact". With `weigh_inputs`,
    the weights multiply each expert's input instead.
    """
    run: Callable[..., A] = _run_adopted
    # Whoever holds a tensor has imported PyTorch already.
    torch: Any = sys.modules.get("torch")
    if isinstance(x, getattr(torch, "Tensor", ())) and (
        torch.compiler.is_compiling() or library_of(x).is_recording()  # type: ignore[union-attr]
    ):
        from ._op import trace_layer

        run = trace_layer
    return run(
        experts, x, expert_ids, weights, expert_map, accumulate, precision, out, weigh_inputs
    )


_run_adopted = adopting(run_layer)


def _add_sorted(call: Call, x: A, cum_count: "Array | None", counts: "Array | None") -> A:
    """Returns the output, which the call has yet to fill."""
    dtype = call.main("x", x)
    call.optional(cum_count=cum_count, counts=counts)
    out: A = call.output("out", x.shape, dtype)
    return out


@adopting
def expert_ffn(
    experts: Experts,
    x: A,
    cum_count: "Array | None" = None,
    *,
    counts: "Array | None" = None,
    precision: str = "fast",
) -> A:
    """Runs rows that are already grouped by expert, and returns `out`, shaped like `x`.

    `x` is [R, H] with `cum_count`, or [E, capacity, H] with `counts`. Rows that belong to no expert
    are zero in `out`.
    """
    call = Call("moe_expert_ffn")
    out = _add_sorted(call, x, cum_count, counts)
    call.fields["precision"] = precision
    run_on(call, experts)
    return out


@adopting
def wint2_expert_ffn(
    gate_up: Weight,
    down: Weight,
    x: A,
    cum_count: "Array | None" = None,
    *,
    counts: "Array | None" = None,
    precision: str = "fast",
) -> A:
    """`expert_ffn` with SwiGLU on one bank of WINT2 weights, packed or not, without an Experts."""
    call = Call("wint2_expert_ffn")
    for name, weight in (("gate_up", gate_up), ("down", down)):
        call.fields[name] = weight_fields(call, name, as_weight(call, name, weight))
    out = _add_sorted(call, x, cum_count, counts)
    call.run(precision=precision)
    return out


@adopting
def project(
    weight: "Weight | Array",
    x: A,
    expert_ids: "Array | None" = None,
    *,
    precision: str = "fast",
    out: A | None = None,
) -> A:
    """Returns `out` [T, k, N]: expert `expert_ids[t, j]` of one weight, with its bias, on `x[t]`.

    `x` is [T, K], or [T, k, K] to give each slot its own input. Id -1 gives zeros. A weight of one
    expert needs no ids; `out` is then [T, N].
    """
    call = Call("moe_project")
    fields = weight_fields(call, "weight", as_weight(call, "weight", weight))
    _, outputs, _ = call.ask(_native.weight_shape, fields)
    dtype = call.main("x", x)
    call.optional(expert_ids=expert_ids)
    slots: tuple[int, ...] = () if expert_ids is None else (axis(expert_ids.shape, 1),)
    result: A = call.output("out", (axis(x.shape, 0), *slots, outputs), dtype, out)
    call.run(weight=fields, precision=precision)
    return result


@adopting
def project_each(weights: "Sequence[Weight | Array]", x: A, *, precision: str = "fast") -> list[A]:
    """Returns `project(weight, x)` for each of up to eight weights, such as Q, K and V.

    Each weight has one expert, and `x` is [T, K]. It is encoded once for them all.
    """
    call = Call("moe_project_each")
    count = call.length("len(weights)", len(weights), 1, _native.MAX_PROJECTIONS)
    dtype = call.main("x", x)
    results = []
    for i, weight in enumerate(weights):
        name = f"weights[{i}]"
        fields = call.fields[name] = weight_fields(call, name, as_weight(call, name, adopt(weight)))
        _, outputs, _ = call.ask(_native.weight_shape, fields)
        results.append(call.output(f"outs[{i}]", (axis(x.shape, 0), outputs), dtype))
    call.run(count=count, precision=precision)
    return results
