"""random_model.py OUT.gguf: a sixth of Qwen3-30B-A3B in Q4_K_M, with random weights.

It has 8 of the 48 layers and a sixth of the vocabulary, so each part keeps its share of the time,
and four copies fit in 16 GB.
"""

import ctypes
import math
import sys
from pathlib import Path

import gguf
import llama_cpp
import numpy as np
from gguf import GGMLQuantizationType as Type

LAYERS, WORDS, HIDDEN, WIDTH, EXPERTS, TOP_K = 8, 151936 // 6, 2048, 768, 128, 8
HEADS, KV_HEADS, HEAD = 32, 4, 128

rng = np.random.default_rng(0)
ggml = ctypes.CDLL(str(Path(llama_cpp.__file__).with_name("lib") / "libggml-base.so"))


def add_matrix(out: gguf.GGUFWriter, name: str, kind: Type, *shape: int, gain: float = 1) -> None:
    """Its blocks are drawn from a small pool, since quantizing them all would take minutes."""
    block, block_bytes = gguf.GGML_QUANT_SIZES[kind]
    values = rng.normal(0, gain / math.sqrt(shape[-1]), (4096, block)).astype(np.float32)
    pool = np.empty((len(values), block_bytes), np.uint8)
    sizes = map(ctypes.c_int64, (0, *values.shape))
    ggml.ggml_quantize_chunk(int(kind), values.ctypes, pool.ctypes, *sizes, None)
    blocks = pool[rng.integers(len(pool), size=math.prod(shape) // block)]
    out.add_tensor(f"{name}.weight", blocks.reshape(*shape[:-1], -1), raw_dtype=kind)


def add_layer(out: gguf.GGUFWriter, layer: int) -> None:
    """Its output is small beside a token's embedding, so tokens go to different experts."""
    block = f"blk.{layer}"
    finer = Type.Q6_K if layer % 2 else Type.Q4_K
    for name, size in (("attn", HIDDEN), ("ffn", HIDDEN), ("attn_q", HEAD), ("attn_k", HEAD)):
        out.add_tensor(f"{block}.{name}_norm.weight", np.ones(size, np.float32))
    add_matrix(out, f"{block}.attn_q", Type.Q4_K, HEADS * HEAD, HIDDEN)
    add_matrix(out, f"{block}.attn_k", Type.Q4_K, KV_HEADS * HEAD, HIDDEN)
    add_matrix(out, f"{block}.attn_v", finer, KV_HEADS * HEAD, HIDDEN)
    add_matrix(out, f"{block}.attn_output", Type.Q4_K, HIDDEN, HEADS * HEAD, gain=0.1)
    add_matrix(out, f"{block}.ffn_gate_inp", Type.F32, EXPERTS, HIDDEN)
    add_matrix(out, f"{block}.ffn_gate_exps", Type.Q4_K, EXPERTS, WIDTH, HIDDEN)
    add_matrix(out, f"{block}.ffn_up_exps", Type.Q4_K, EXPERTS, WIDTH, HIDDEN)
    add_matrix(out, f"{block}.ffn_down_exps", finer, EXPERTS, HIDDEN, WIDTH)


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    out = gguf.GGUFWriter(sys.argv[1], "qwen3moe")
    out.add_block_count(LAYERS)
    out.add_context_length(4096)
    out.add_embedding_length(HIDDEN)
    out.add_feed_forward_length(TOP_K * WIDTH)
    out.add_expert_feed_forward_length(WIDTH)
    out.add_expert_count(EXPERTS)
    out.add_expert_used_count(TOP_K)
    out.add_head_count(HEADS)
    out.add_head_count_kv(KV_HEADS)
    out.add_key_length(HEAD)
    out.add_value_length(HEAD)
    out.add_layer_norm_rms_eps(1e-6)
    out.add_tokenizer_model("none")
    out.add_vocab_size(WORDS)
    add_matrix(out, "token_embd", Type.Q4_K, WORDS, HIDDEN, gain=math.sqrt(HIDDEN))
    add_matrix(out, "output", Type.Q6_K, WORDS, HIDDEN)
    out.add_tensor("output_norm.weight", np.ones(HIDDEN, np.float32))
    for layer in range(LAYERS):
        add_layer(out, layer)
    out.write_header_to_file()
    out.write_kv_data_to_file()
    out.write_tensors_to_file()
    out.close()


if __name__ == "__main__":
    main()
