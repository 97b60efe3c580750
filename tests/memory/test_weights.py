"""Quantised formats that vLLM builds only on a GPU, and the safetensors headers."""

import json
import tracemalloc

import pytest

from modelctl.memory.units import GIB
from tests.memory.configs import AWQ, DELTA, DENSE, EXPERTS, SINKS, compressed

HIDDEN, LAYERS = 4096, 10
ATTENTION = HIDDEN * 128 * (2 * 32 + 2 * 4)
MLP = 3 * HIDDEN * 16384
EMBEDDING = 64000 * HIDDEN
LINEAR = LAYERS * (ATTENTION + MLP)
NVFP4 = {"quant_method": "modelopt", "quant_algo": "NVFP4"}


@pytest.fixture
def saving(plan):
    """Bytes saved by quantising. An older release leaves out the allocator's coarser rounding."""

    def measure(settings, config=DENSE):
        plain, quantised = (
            plan(model, "--vllm-version 0.19")["weights_bytes"]
            for model in (config, config | {"quantization_config": settings})
        )
        return pytest.approx(plain - quantised, rel=0.004)

    return measure


@pytest.mark.parametrize(
    ("settings", "bytes_each"),
    [
        (AWQ | {"group_size": 32}, 1 / 2 + 2.5 / 32),
        ({"quant_method": "gptq", "bits": 4, "group_size": 32, "sym": True}, 1 / 2 + 2 / 32),
        ({"quant_method": "gptq", "bits": 8, "group_size": -1}, 1),
        ({"quant_method": "fp8", "weight_block_size": [128, 128]}, 1),
        (NVFP4, 1 / 2 + 1 / 16),
        (compressed({"num_bits": 4, "type": "int", "group_size": 32}, "pack"), 1 / 2 + 2 / 32),
        (compressed({"num_bits": 4, "type": "float", "group_size": 16}, "nvfp4"), 1 / 2 + 1 / 16),
    ],
)
def test_each_format_pays_for_its_scales_and_spares_the_head(saving, settings, bytes_each):
    assert saving(settings) == LINEAR * (2 - bytes_each)


@pytest.mark.parametrize(
    ("ignored", "spared"),
    [
        (["self_attn"], LAYERS * ATTENTION),
        (["model.layers.*.mlp"], LAYERS * MLP),
        (["model.language_model.layers.1.*", "model.layers.2.mlp*"], ATTENTION + 2 * MLP),
        (["re:model\\.layers\\.[0-2]\\.self_attn"], 3 * ATTENTION),
        (["gate", "model.layers.1.mlp.up"], 0),
    ],
)
def test_excluded_modules_stay_unquantised(saving, ignored, spared):
    assert saving({"quant_method": "fp8", "modules_to_not_convert": ignored}) == LINEAR - spared


def test_mixed_precision_quantises_only_what_it_lists(saving):
    layers = {"lm_head": "W4A16_NVFP4", "model.layers.3.mlp.experts": "FP8"}
    listed = {name: {"quant_algo": algorithm} for name, algorithm in layers.items()}
    settings = NVFP4 | {"quant_algo": "MIXED_PRECISION", "quantized_layers": listed}
    assert saving(settings, EXPERTS) == EMBEDDING * (2 - 9 / 16) + 24 * 3 * HIDDEN * 1024


def test_mxfp4_quantises_only_experts_and_pads_them_to_tiles(saving):
    experts = LAYERS * 16 * 3 * HIDDEN
    saved = saving({"quant_method": "mxfp4"}, SINKS | {"intermediate_size": 1952})
    assert saved == experts * (1952 * 2 - 2048 * 17 / 32)


def test_quantising_at_load(plan):
    stored = plan(DENSE | {"quantization_config": {"quant_method": "fp8"}})
    assert plan(DENSE, "--quantization fp8")["weights_bytes"] == stored["weights_bytes"]


def test_a_checkpoint_can_turn_on_an_fp8_cache_but_fp8_weights_do_not(plan, folder):
    model = folder(DENSE)
    plain = plan(model)
    declared = {"quantization": {"quant_algo": "FP8", "kv_cache_quant_algo": "FP8"}}
    (model / "hf_quant_config.json").write_text(json.dumps(declared))
    assert plan(model)["request_bytes"] == plain["request_bytes"] / 2
    assert plan(model)["weights_bytes"] < 0.7 * plain["weights_bytes"]
    assert plan(model, "--kv-cache-dtype bfloat16")["request_bytes"] == plain["request_bytes"]
    assert plan(DENSE, "-q fp8")["request_bytes"] == plain["request_bytes"]


def test_data_parallelism_divides_experts_and_nothing_else(plan):
    assert plan(DENSE, "-dp 2")["weights_bytes"] == plan(DENSE)["weights_bytes"]
    saved = plan(EXPERTS)["weights_bytes"] - plan(EXPERTS, "-dp 2 -ep")["weights_bytes"]
    assert saved == 9 * 12 * 3 * HIDDEN * 1024 * 2


def test_offloading_and_limits_on_inputs_free_memory(plan):
    whole = plan(DELTA)
    assert plan(DELTA, "--cpu-offload-gb 2")["weights_bytes"] == whole["weights_bytes"] - 2 * GIB
    blind = plan(DELTA, "--limit-mm-per-prompt.image 0 --limit-mm-per-prompt.video 0")
    assert blind["weights_bytes"] == plan(DELTA, "--language-model-only")["weights_bytes"]
    assert blind["overhead_bytes"] < whole["overhead_bytes"] - 0.9 * GIB


def write_header(path, tensors):
    """Only the header: the planner must never need the data."""
    header, offset = {"__metadata__": {"format": "pt"}}, 0
    for name, (dtype, length) in tensors.items():
        header[name] = {"dtype": dtype, "shape": [1], "data_offsets": [offset, offset + length]}
        offset += length
    encoded = json.dumps(header).encode()
    path.write_bytes(len(encoded).to_bytes(8, "little") + encoded)


def write_shards(model, layer, extra=None):
    layers = {f"model.layers.{index}.mlp.weight": layer for index in range(LAYERS)}
    ends = dict.fromkeys(("model.embed_tokens.weight", "lm_head.weight"), ("BF16", 2 * EMBEDDING))
    write_header(model / "model-00001-of-00002.safetensors", layers)
    write_header(model / "model-00002-of-00002.safetensors", ends | (extra or {}))


def test_headers_size_a_method_that_the_config_cannot(plan, folder):
    model = folder(DENSE | {"quantization_config": {"quant_method": "novel"}})
    guessed = plan(model)
    assert (guessed["verdict"], guessed["weights_source"]) == ("unknown", "config")

    unloaded = {"model.layers.10.mlp.weight": ("BF16", GIB), "mtp.fc.weight": ("BF16", GIB)}
    write_shards(model, ("U8", 10**8), unloaded)
    sized, exact = plan(model), LAYERS * 10**8 + 4 * EMBEDDING
    assert (sized["verdict"], sized["weights_source"]) == ("fits", "safetensors")
    assert sized["weights_bytes"] == pytest.approx(exact, rel=0.01)
    assert plan(model, "-tp 2")["weights_bytes"] == pytest.approx(exact / 2, rel=0.02)


def test_float32_weights_are_counted_as_vllm_converts_them(plan, folder):
    model = folder(DENSE)
    write_shards(model, ("F32", 4 * (ATTENTION + MLP)))
    assert plan(model)["weights_bytes"] == pytest.approx(plan(DENSE)["weights_bytes"], rel=1e-4)


@pytest.mark.parametrize("second", [None, b"version https://git-lfs.github.com/spec/v1\n"])
def test_a_partial_download_falls_back_to_the_config(plan, folder, second):
    model = folder(DENSE)
    write_shards(model, ("U8", 10**8))
    shard = model / "model-00002-of-00002.safetensors"
    shard.write_bytes(second) if second else shard.unlink()
    assert plan(model)["weights_source"] == "config"


def test_the_index_chooses_among_files_with_other_names(plan, folder):
    model = folder(DENSE)
    write_shards(model, ("U8", 10**8))
    alone = plan(model)["weights_bytes"]
    files = {path.name: path.name for path in model.glob("*.safetensors")}
    (model / "model.safetensors.index.json").write_text(json.dumps({"weight_map": files}))
    write_header(model / "consolidated.safetensors", {"layers.0.w": ("U8", GIB)})
    assert plan(model)["weights_bytes"] == alone


def prefixed(header):
    return len(header).to_bytes(8, "little") + header


@pytest.mark.parametrize(
    "content",
    [
        b"",
        prefixed(b"{}")[:9],
        prefixed(b"not json"),
        prefixed(b"[" * 100_000),
        prefixed(b'{"w": 3}'),
        prefixed(b'{"w": {"dtype": "F16", "data_offsets": [9, 1]}}'),
    ],
    ids=["empty", "short", "text", "nested", "entry", "offsets"],
)
def test_a_corrupt_header_is_named(plan, folder, content):
    model = folder(DENSE)
    (model / "model.safetensors").write_bytes(content)
    assert "model.safetensors in" in plan(model, exit=2)["error"]["message"]


def test_a_huge_header_is_refused_unread(plan, folder):
    model = folder(DENSE)
    with (model / "model.safetensors").open("wb") as file:
        file.write((GIB // 2).to_bytes(8, "little"))
        file.truncate(GIB)
    plan(DENSE)
    tracemalloc.start()
    message = plan(model, exit=2)["error"]["message"]
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert "512 MiB" in message
    assert peak < 5 * 2**20
