from typing import Any, NewType

Context = NewType("Context", object)
Experts = NewType("Experts", object)

VERSION: str
MAX_EXPERTS: int
MAX_SLOTS: int

F32: int
F16: int
BF16: int
F64: int
F8_E4M3: int
F8_E5M2: int
I8: int
U8: int
I16: int
I32: int
I64: int
BOOL: int

def address(array: object, /) -> int: ...
def backend_name(index: int, /) -> str | None: ...
def create_context(options: dict[str, Any], /) -> tuple[Context, int, str]: ...
def create_experts(
    context: Context, banks: list[dict[str, Any]], desc: dict[str, Any], /
) -> Experts: ...
def describe_unpacked(
    context: Context, op: str, packed: dict[str, Any], /
) -> tuple[str, dict[str, tuple[int, tuple[int, ...]]], dict[str, int]]: ...
def describe_weight(
    context: Context, op: str, format: str, experts: int, n: int, k: int, /
) -> dict[str, tuple[int, tuple[int, ...]]]: ...
def format_from_ggml_type(context: Context, op: str, type: int, /) -> tuple[str, int]: ...
def pack_bytes(context: Context, op: str, weight: dict[str, Any], /) -> int: ...
def run(context: Context, op: str, args: dict[str, Any], /) -> None: ...
def weight_shape(context: Context, op: str, weight: dict[str, Any], /) -> tuple[int, int, int]: ...
