"""The architectures whose layers modelctl knows, and what their configs leave unsaid.

An entry holds defaults for a `model_type`. Most are those of its Transformers class. The rest name
what is fixed in the model's code:

    attention_sinks        attention has a learned sink, which not every kernel supports
    float32_embedding      vLLM widens the embedding as it loads it
    gated_mlp              false when the MLP has two matrices, not three
    mamba_beside_attention every layer has both
    uses_rope              false when attention has no rotary table
    positions_are_scaled   max_position_embeddings already includes the rotary scaling
    largest_graph          the largest CUDA graph, in tokens, where vLLM sets one for the model
    unsized_parts          what the planner leaves out, which makes the verdict `unknown`
    *_name                 a module's name in checkpoints, for matching quantisation exclusions
"""

from typing import Any

Defaults = dict[str, Any]

TIED: Defaults = {"tie_word_embeddings": True}
UNGATED: Defaults = {"gated_mlp": False}
QWEN: Defaults = {"use_sliding_window": False, "shared_expert_name": "shared_expert"}
QWEN_HYBRID: Defaults = QWEN | {"full_attention_interval": 4, "attn_output_gate": True}
QWEN4: Defaults = QWEN_HYBRID | {
    "head_dim": 256,
    "linear_conv_kernel_dim": 4,
    "linear_key_head_dim": 128,
    "linear_value_head_dim": 128,
    "linear_num_key_heads": 16,
    "linear_num_value_heads": 32,
    "unsized_parts": "n-gram embeddings, hyper-connections and sparse-attention index",
}
GEMMA: Defaults = TIED | {"head_dim": 256}
MIXTRAL: Defaults = {"mlp_name": "block_sparse_moe"}

PLAIN = """
    llama mistral ministral ministral3 phi3 granite olmo olmo2 olmoe smollm3 seed_oss glm glm4
    stablelm internlm2 internlm3 mimo hunyuan_v1_dense deepseek_v2 deepseek_v3 deepseek_v32
    kimi_k2 kimi_linear glm4_moe glm4_moe_lite glm_moe_dsa glm5_next nemotron-nas
"""

FAMILIES: dict[str, Defaults] = {
    **{name: {} for name in PLAIN.split()},
    **dict.fromkeys(("qwen2", "qwen2_moe", "qwen2_vl", "qwen2_5_vl"), QWEN),
    **dict.fromkeys(("qwen3_moe", "qwen3_vl_moe"), QWEN),
    **dict.fromkeys(("qwen3", "qwen3_vl"), QWEN | {"head_dim": 128}),
    **dict.fromkeys(("qwen3_5", "qwen3_5_moe"), QWEN_HYBRID),
    "qwen3_next": QWEN_HYBRID | {"in_proj_name": "in_proj_qkvz"},
    **dict.fromkeys(("qwen4_moe", "qwen4_exp"), QWEN4),
    "ergo": UNGATED
    | {
        "float32_embedding": True,
        "head_dim": 128,
        "num_experts_per_tok": 8,
        "num_dense_blocks": 1,
        "global_attention_every_n_layers": 4,
        "local_attention_window": 512,
        "mlp_name": "feed_forward",
    },
    **dict.fromkeys(("mixtral", "phimoe", "minimax_m2", "granitemoe"), MIXTRAL),
    **dict.fromkeys(("apertus", "arcee", "nemotron", "phi"), UNGATED),
    "starcoder2": TIED | UNGATED,
    "opt": TIED | UNGATED | {"uses_rope": False},
    "cohere": TIED,
    "cohere2": TIED | {"sliding_window_pattern": 4},
    "olmo3": {"sliding_window_pattern": 4},
    "exaone4": {"sliding_window_pattern": 4},
    "ernie4_5": TIED,
    "ernie4_5_moe": TIED,
    "gpt_oss": {"sliding_window_pattern": 2, "attention_sinks": True, "largest_graph": 1024},
    "muse_glimmer": {"attn_output_gate": True},
    "gemma": GEMMA,
    "gemma2": GEMMA | {"sliding_window": 4096, "sliding_window_pattern": 2},
    "gemma3": GEMMA
    | {
        "num_attention_heads": 8,
        "num_key_value_heads": 4,
        "vocab_size": 262208,
        "max_position_embeddings": 131072,
        "positions_are_scaled": True,
        "rope_local_base_freq": 10000,
        "sliding_window": 4096,
        "sliding_window_pattern": 6,
    },
    "gemma4": GEMMA | {"global_head_dim": 512, "experts_name": "experts"},
    "llama4": {
        "attention_chunk_size": 8192,
        "n_shared_experts": 1,
        "mlp_name": "feed_forward",
        "shared_expert_name": "shared_expert",
    },
    "deepseek_v4": {"mlp_name": "ffn"},
    "granitemoehybrid": MIXTRAL,
    "falcon_h1": {"mamba_beside_attention": True, "mlp_name": "feed_forward"},
    "lfm2": TIED | {"block_auto_adjust_ff_dim": True, "mlp_name": "feed_forward"},
    "lfm2_moe": TIED | {"mlp_name": "feed_forward"},
    "nemotron_h": {
        "gated_mlp": False,
        "uses_rope": False,
        "mlp_name": "mixer",
        "mamba_ssm_cache_dtype": "float32",
    },
}

# vLLM's own list. On a card without bfloat16, these run in float32.
UNSTABLE_IN_FLOAT16 = ("gemma2", "gemma3", "glm4")


def family_of(model_type: str) -> str:
    return model_type.removesuffix("_text")
