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


def test_only_the_servers_own_settings_move_it_off_loopback(cli, tiny_model, monkeypatch):
    monkeypatch.setenv("VLLM_HOST_IP", "192.0.2.1")
    own = ("--env", "GLOO_SOCKET_IFNAME=eth7", "--env", "TRITON_INTERPRET=0")

    env = cli("start", tiny_model, "--emulate", "--dry-run", "--json", *own, exit=0).json()["env"]

    assert env["GLOO_SOCKET_IFNAME"] == "eth7"
    assert (env["VLLM_HOST_IP"], env["TRITON_INTERPRET"]) == ("127.0.0.1", "1")
