"""Made-up models, one for each kind of layer, in sizes where the weights dwarf any rounding."""

DENSE = {
    "architectures": ["Qwen3ForCausalLM"],
    "model_type": "qwen3",
    "dtype": "bfloat16",
    "hidden_size": 4096,
    "intermediate_size": 16384,
    "num_hidden_layers": 10,
    "num_attention_heads": 32,
    "num_key_value_heads": 4,
    "head_dim": 128,
    "vocab_size": 64000,
    "max_position_embeddings": 50000,
    "tie_word_embeddings": False,
}
# 15.5 GiB of weights, and 128 KiB of cache for each token.
LARGE = DENSE | {
    "num_hidden_layers": 32,
    "num_key_value_heads": 8,
    "max_position_embeddings": 2**18,
}


def like(model_type, architecture, base=DENSE, /, **changes):
    config = base | {"model_type": model_type, "architectures": [architecture]} | changes
    return {key: value for key, value in config.items() if value is not ...}


def with_vision(model_type, architecture, text, vision, **outer):
    return {
        "model_type": model_type,
        "architectures": [architecture],
        "dtype": "bfloat16",
        "text_config": text,
        "vision_config": vision,
        **outer,
    }


LLAMA = like("llama", "LlamaForCausalLM", max_position_embeddings=16384)
WINDOWED = like("mistral", "MistralForCausalLM", sliding_window=3000)
EXPERTS = like(
    "qwen3_moe",
    "Qwen3MoeForCausalLM",
    num_experts=24,
    num_experts_per_tok=4,
    moe_intermediate_size=1024,
    mlp_only_layers=[0],
)
LATENT = like(
    "deepseek_v3",
    "DeepseekV3ForCausalLM",
    head_dim=...,
    num_key_value_heads=32,
    q_lora_rank=1536,
    kv_lora_rank=512,
    qk_nope_head_dim=128,
    qk_rope_head_dim=64,
    v_head_dim=128,
    n_routed_experts=32,
    n_shared_experts=1,
    n_group=1,
    topk_group=1,
    num_experts_per_tok=4,
    moe_intermediate_size=2048,
    first_k_dense_replace=2,
    num_nextn_predict_layers=1,
)
SPARSE = like(
    "deepseek_v32",
    "DeepseekV32ForCausalLM",
    LATENT,
    index_topk=2048,
    index_n_heads=32,
    index_head_dim=128,
)
SINKS = like(
    "gpt_oss",
    "GptOssForCausalLM",
    head_dim=64,
    intermediate_size=2048,
    num_local_experts=16,
    num_experts_per_tok=4,
    sliding_window=128,
    layer_types=["sliding_attention", "full_attention"] * 5,
)
ERGO = like(
    "ergo",
    "ErgoForCausalLM",
    intermediate_size=...,
    num_hidden_layers=12,
    local_attention_window=1024,
    num_experts=32,
    num_experts_per_tok=4,
    first_dense_intermediate_size=8192,
    moe_intermediate_size=1024,
    shared_intermediate_size=2048,
    moe_routed_scaling_factor=1.0,
)
CHUNKED = like(
    "llama4_text",
    "Llama4ForCausalLM",
    num_hidden_layers=12,
    attention_chunk_size=4096,
    intermediate_size=4096,
    intermediate_size_mlp=8192,
    interleave_moe_layer_step=2,
    num_local_experts=8,
    num_experts_per_tok=1,
)
# As published ones do, it leaves its head counts to the Transformers class.
GEMMA3 = with_vision(
    "gemma3",
    "Gemma3ForConditionalGeneration",
    {"model_type": "gemma3_text", "hidden_size": 4096, "intermediate_size": 16384}
    | {"num_hidden_layers": 14, "sliding_window": 768},
    {"model_type": "siglip_vision_model", "hidden_size": 1024, "intermediate_size": 4096}
    | {"num_hidden_layers": 12, "num_attention_heads": 16, "image_size": 896, "patch_size": 14}
    | {"vision_use_head": False},
    mm_tokens_per_image=256,
)
GEMMA4 = like(
    "gemma4_text",
    "Gemma4ForCausalLM",
    num_hidden_layers=12,
    layer_types=(["sliding_attention"] * 3 + ["full_attention"]) * 3,
    sliding_window=512,
    head_dim=256,
    global_head_dim=512,
    attention_k_eq_v=True,
    num_global_key_value_heads=1,
    hidden_size_per_layer_input=0,
    tie_word_embeddings=True,
)
GEMMA4_SHARED = GEMMA4 | {
    "attention_k_eq_v": False,
    "num_global_key_value_heads": None,
    "num_kv_shared_layers": 4,
    "use_double_wide_mlp": True,
    "hidden_size_per_layer_input": 256,
    "vocab_size_per_layer_input": 64000,
}
DELTA_LAYERS = {
    "num_hidden_layers": 12,
    "head_dim": 256,
    "linear_conv_kernel_dim": 4,
    "linear_num_key_heads": 16,
    "linear_num_value_heads": 32,
    "linear_key_head_dim": 128,
    "linear_value_head_dim": 128,
    "partial_rotary_factor": 0.25,
}
DELTA_EXPERTS = like(
    "qwen3_next",
    "Qwen3NextForCausalLM",
    EXPERTS,
    **DELTA_LAYERS,
    shared_expert_intermediate_size=1024,
    mlp_only_layers=[],
)
DELTA = with_vision(
    "qwen3_5",
    "Qwen3_5ForConditionalGeneration",
    like("qwen3_5_text", "", architectures=..., **DELTA_LAYERS)
    | {"mamba_ssm_dtype": "float32", "mtp_num_hidden_layers": 1},
    {"depth": 12, "hidden_size": 1024, "intermediate_size": 4096, "num_heads": 16}
    | {"patch_size": 16, "spatial_merge_size": 2, "out_hidden_size": 4096},
)
MAMBA = like(
    "nemotron_h",
    "NemotronHForCausalLM",
    num_hidden_layers=13,
    hybrid_override_pattern="M-M*-M-M*-M-M",
    mamba_num_heads=128,
    mamba_head_dim=64,
    ssm_state_size=128,
    n_groups=4,
    conv_kernel=4,
)
GRANITE_MAMBA = like(
    "granitemoehybrid",
    "GraniteMoeHybridForCausalLM",
    layer_types=(["mamba"] * 4 + ["attention"]) * 2,
    mamba_n_heads=128,
    mamba_d_head=64,
    mamba_d_state=128,
    mamba_n_groups=1,
    mamba_d_conv=4,
    intermediate_size=1024,
    shared_intermediate_size=2048,
    num_local_experts=16,
    num_experts_per_tok=2,
)
KIMI_DELTA = like(
    "kimi_linear",
    "KimiLinearForCausalLM",
    LATENT,
    num_hidden_layers=8,
    q_lora_rank=None,
    mla_use_nope=True,
    n_routed_experts=...,
    n_shared_experts=...,
    num_experts_per_tok=...,
    num_nextn_predict_layers=0,
    num_experts=32,
    num_experts_per_token=4,
    num_shared_experts=1,
    linear_attn_config={"num_heads": 32, "head_dim": 128, "short_conv_kernel_size": 4}
    | {"full_attn_layers": [4, 8], "kda_layers": [1, 2, 3, 5, 6, 7]},
)

AWQ = {"quant_method": "awq", "bits": 4, "group_size": 128, "zero_point": True, "version": "gemm"}


def compressed(weights, format, *, ignore=(), activations=None, **rest):
    group = {"targets": ["Linear"], "weights": weights, "input_activations": activations}
    return {
        "quant_method": "compressed-tensors",
        "format": format,
        "config_groups": {"group_0": group},
        "ignore": ["lm_head", *ignore],
        **rest,
    }


FP8_CHANNELS = compressed(
    {"num_bits": 8, "type": "float", "strategy": "channel", "symmetric": True},
    "float-quantized",
    activations={"num_bits": 8, "type": "float", "strategy": "token", "dynamic": True},
    ignore=["re:.*layers\\.[01]\\.self_attn.*"],
)


COMPRESSED = like(
    "deepseek_v4",
    "DeepseekV4ForCausalLM",
    intermediate_size=...,
    num_hidden_layers=7,
    compress_ratios=[0, 0, 4, 128, 4, 128, 4, 0],
    num_attention_heads=64,
    num_key_value_heads=1,
    head_dim=512,
    qk_rope_head_dim=64,
    q_lora_rank=1024,
    o_groups=8,
    o_lora_rank=1024,
    sliding_window=128,
    index_head_dim=128,
    index_n_heads=64,
    index_topk=512,
    hc_mult=4,
    hc_eps=1e-6,
    hc_sinkhorn_iters=20,
    hidden_act="silu",
    rms_norm_eps=1e-6,
    swiglu_limit=10.0,
    rope_theta=10000,
    compress_rope_theta=160000,
    rope_scaling={"type": "yarn", "factor": 2, "original_max_position_embeddings": 25000},
    num_hash_layers=0,
    norm_topk_prob=True,
    scoring_func="sqrtsoftplus",
    topk_method="noaux_tc",
    routed_scaling_factor=1.5,
    n_routed_experts=16,
    n_shared_experts=1,
    num_experts_per_tok=4,
    moe_intermediate_size=2048,
)
SMALL_DRAFT = DENSE | {
    "hidden_size": 1024,
    "intermediate_size": 4096,
    "num_hidden_layers": 6,
    "num_attention_heads": 16,
    "num_key_value_heads": 8,
    "tie_word_embeddings": True,
}
EAGLE = like("llama", "LlamaForCausalLM", num_hidden_layers=1)
EAGLE3 = EAGLE | {"draft_vocab_size": 32000}
DFLASH = like(
    "qwen3",
    "DFlashDraftModel",
    num_hidden_layers=3,
    dflash_config={"mask_token_id": 7, "target_layer_ids": [1, 3, 5, 7]},
)

THINKING = {
    "model_type": "qwen3",
    "hidden_size": 4096,
    "intermediate_size": 12288,
    "num_hidden_layers": 36,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "head_dim": 128,
    "vocab_size": 151936,
    "max_position_embeddings": 40960,
}
THINKING_AWQ = THINKING | {
    "hidden_size": 5120,
    "intermediate_size": 25600,
    "num_hidden_layers": 64,
    "num_attention_heads": 64,
    "quantization_config": {"quant_method": "awq", "bits": 4, "group_size": 128},
}
