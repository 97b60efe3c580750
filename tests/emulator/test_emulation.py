from modelctl.runtimes.vllm.emulation import emulation


def test_a_plain_launch_runs_eagerly_in_float32_without_remark():
    added = emulation({"max-model-len": 32000, "dtype": "auto", "kv-cache-dtype": "auto"})

    assert added.flags == {"enforce-eager": True, "dtype": "float32"}
    assert added.notes == []


def test_a_chosen_dtype_is_kept():
    assert "dtype" not in emulation({"dtype": "bfloat16"}).flags


def test_flags_that_need_a_gpu_are_turned_off_and_named():
    added = emulation({"kv-cache-dtype": "fp8", "enforce-eager": False})

    assert added.flags["kv-cache-dtype"] == "auto"
    assert added.flags["enforce-eager"] is True
    [note] = added.notes
    assert "--kv-cache-dtype" in note
    assert "--no-enforce-eager" in note
