"""Writes a few layers of four MoE models as GGUF files, with random weights.

The vocabulary is cut in proportion, so each part keeps its share of the time.
"""

import argparse
import ctypes
import math
from collections.abc import Callable
from pathlib import Path

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type


class Model(gguf.GGUFWriter):
    """Each layer adds little to a token's embedding, so tokens go to different experts."""

    def __init__(self, path: Path, architecture: str, ggml: ctypes.CDLL) -> None:
        super().__init__(path, architecture)
        self.ggml = ggml
        self.rng = np.random.default_rng(0)
        self.kind = Type.Q8_0 if architecture == "gpt-oss" else Type.Q4_K
        self.hidden = 2880 if architecture == "gpt-oss" else 2048

    def constant(self, name: str, *shape: int, value: float = 1) -> None:
        self.add_tensor(name, np.full(shape, value, np.float32))

    def matrix(self, name: str, *shape: int, kind: Type | None = None, gain: float = 1) -> None:
        """Its blocks are drawn from a small pool, since quantizing them all would take minutes."""
        kind = self.kind if kind is None else kind
        block, block_bytes = gguf.GGML_QUANT_SIZES[kind]
        values = self.rng.normal(0, gain / math.sqrt(shape[-1]), (4096, block)).astype(np.float32)
        pool = np.empty((len(values), block_bytes), np.uint8)
        sizes = map(ctypes.c_int64, (0, *values.shape))
        self.ggml.ggml_quantize_chunk(int(kind), values.ctypes, pool.ctypes, *sizes, None)
        blocks = pool[self.rng.integers(len(pool), size=math.prod(shape) // block)]
        self.add_tensor(f"{name}.weight", blocks.reshape(*shape[:-1], -1), raw_dtype=kind)

    def begin(self, layers: int, words: int, experts: int, chosen: int, width: int) -> list[str]:
        """Returns the prefix of each layer's tensors."""
        self.add_block_count(layers)
        self.add_context_length(131072)
        self.add_embedding_length(self.hidden)
        self.add_feed_forward_length(chosen * width)
        self.add_expert_feed_forward_length(width)
        self.add_expert_count(experts)
        self.add_expert_used_count(chosen)
        self.add_layer_norm_rms_eps(1e-6)
        self.add_tokenizer_model("none")
        self.add_vocab_size(words)
        self.matrix("token_embd", words, self.hidden, gain=math.sqrt(self.hidden))
        self.matrix("output", words, self.hidden)
        self.constant("output_norm.weight", self.hidden)
        blocks = [f"blk.{layer}" for layer in range(layers)]
        norm = "ffn" if self.arch in ("qwen3moe", "deepseek2") else "post_attention"
        kind = Type.MXFP4 if self.arch == "gpt-oss" else self.kind
        for block in blocks:
            self.constant(f"{block}.attn_norm.weight", self.hidden)
            self.constant(f"{block}.{norm}_norm.weight", self.hidden)
            self.matrix(f"{block}.ffn_gate_inp", experts, self.hidden, kind=Type.F32)
            self.ffn(block, "exps", (experts,), width, kind)
        return blocks

    def ffn(self, block: str, suffix: str, count: tuple[int, ...], width: int, kind: Type) -> None:
        self.matrix(f"{block}.ffn_gate_{suffix}", *count, width, self.hidden, kind=kind)
        self.matrix(f"{block}.ffn_up_{suffix}", *count, width, self.hidden, kind=kind)
        self.matrix(f"{block}.ffn_down_{suffix}", *count, self.hidden, width, kind=kind, gain=0.3)

    def heads(self, count: int, cached: int, key: int, value: int) -> None:
        self.add_head_count(count)
        self.add_head_count_kv(cached)
        self.add_key_length(key)
        self.add_value_length(value)

    def attention(self, block: str, queries: int, keys: int, outputs: int) -> None:
        for part, size in (("q", queries), ("k", keys), ("v", keys)):
            self.matrix(f"{block}.attn_{part}", size, self.hidden)
        self.matrix(f"{block}.attn_output", self.hidden, outputs, gain=0.1)

    def head_norms(self, block: str, size: int) -> None:
        for part in "qk":
            self.constant(f"{block}.attn_{part}_norm.weight", size)


def qwen3(m: Model) -> None:
    m.heads(32, 4, 128, 128)
    for block in m.begin(4, 151936 * 4 // 48 // 64 * 64, 128, 8, 768):
        m.attention(block, 4096, 512, 4096)
        m.head_norms(block, 128)


def qwen35(m: Model) -> None:
    m.heads(16, 2, 256, 256)
    m.add_rope_dimension_count(64)
    m.add_rope_dimension_sections([11, 11, 10, 0])
    m.add_expert_shared_feed_forward_length(512)
    m.add_full_attention_interval(4)
    m.add_ssm_conv_kernel(4)
    m.add_ssm_inner_size(4096)
    m.add_ssm_state_size(128)
    m.add_ssm_time_step_rank(32)
    m.add_ssm_group_count(16)
    blocks = m.begin(4, 248320 * 4 // 40, 256, 8, 512)
    for block in blocks:
        m.ffn(block, "shexp", (), 512, m.kind)
        m.constant(f"{block}.ffn_gate_inp_shexp.weight", m.hidden, value=0.01)
    for block in blocks[:3]:
        for part, size in (("attn_qkv", 8192), ("attn_gate", 4096)):
            m.matrix(f"{block}.{part}", size, m.hidden)
        for part in ("alpha", "beta"):
            m.matrix(f"{block}.ssm_{part}", 32, m.hidden)
        m.matrix(f"{block}.ssm_conv1d", 8192, 4, kind=Type.F32)
        m.matrix(f"{block}.ssm_out", m.hidden, 4096, gain=0.1)
        m.constant(f"{block}.ssm_dt.bias", 32, value=0)
        m.constant(f"{block}.ssm_a", 32, value=-0.1)
        m.constant(f"{block}.ssm_norm.weight", 128)
    m.attention(blocks[3], 8192, 512, 4096)
    m.head_norms(blocks[3], 256)


def glm(m: Model) -> None:
    m.heads(20, 1, 576, 512)
    m.add_q_lora_rank(768)
    m.add_kv_lora_rank(512)
    m.add_key_length_mla(256)
    m.add_value_length_mla(256)
    m.add_rope_dimension_count(64)
    m.add_leading_dense_block_count(0)
    m.add_expert_shared_count(1)
    m.add_expert_gating_func(gguf.ExpertGatingFuncType.SIGMOID)
    m.add_expert_weights_scale(1.8)
    m.add_expert_weights_norm(True)
    for block in m.begin(4, 154880 * 4 // 47 // 64 * 64, 64, 4, 1536):
        m.ffn(block, "shexp", (), 1536, m.kind)
        m.constant(f"{block}.exp_probs_b.bias", 64, value=0)
        m.constant(f"{block}.attn_q_a_norm.weight", 768)
        m.constant(f"{block}.attn_kv_a_norm.weight", 512)
        m.matrix(f"{block}.attn_q_a", 768, m.hidden)
        m.matrix(f"{block}.attn_q_b", 20 * 256, 768)
        m.matrix(f"{block}.attn_kv_a_mqa", 576, m.hidden)
        m.matrix(f"{block}.attn_k_b", 20, 512, 192, kind=Type.Q8_0, gain=0.6)
        m.matrix(f"{block}.attn_v_b", 20, 256, 512)
        m.matrix(f"{block}.attn_output", m.hidden, 20 * 256, gain=0.1)


def gpt_oss(m: Model) -> None:
    m.heads(64, 8, 64, 64)
    m.add_sliding_window(128)
    for block in m.begin(2, 201088 * 2 // 24 // 64 * 64, 32, 4, 2880):
        m.attention(block, 4096, 512, 4096)
        m.constant(f"{block}.attn_sinks.weight", 64)
        for part, size in (("q", 4096), ("k", 512), ("v", 512), ("output", m.hidden)):
            m.constant(f"{block}.attn_{part}.bias", size, value=0.01)
        m.constant(f"{block}.ffn_gate_inp.bias", 32, value=0)
        for part in ("gate", "up", "down"):
            m.constant(f"{block}.ffn_{part}_exps.bias", 32, 2880, value=0.01)


SHAPES: dict[str, tuple[str, Callable[[Model], None]]] = {
    "Qwen3-30B": ("qwen3moe", qwen3),
    "Qwen3.5-35B": ("qwen35moe", qwen35),
    "GLM-4.7-Flash": ("deepseek2", glm),
    "GPT-OSS-20B": ("gpt-oss", gpt_oss),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("llama", type=Path, help="a build of llama.cpp, whose quantizers it uses")
    parser.add_argument("folder", type=Path)
    arguments = parser.parse_args()
    ggml = ctypes.CDLL(str(arguments.llama / "bin/libggml-base.so"))
    arguments.folder.mkdir(parents=True, exist_ok=True)
    for name, (architecture, fill) in SHAPES.items():
        m = Model(arguments.folder / f"{name}.gguf", architecture, ggml)
        fill(m)
        m.write_header_to_file()
        m.write_kv_data_to_file()
        m.write_tensors_to_file()
        m.close()


if __name__ == "__main__":
    main()
