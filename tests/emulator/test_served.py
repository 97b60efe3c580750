"""An emulated server, given a GPU's configuration, computes what Transformers does."""

import psutil
import pytest

from tests.support.stock_vllm import stock_vllm

pytestmark = pytest.mark.vllm

FOR_TWO_GPUS = {
    "tensor-parallel-size": 2,
    "gpu-memory-utilization": 0.95,
    "kv-cache-dtype": "fp8",
    "quantization": "fp8",
    "attention-backend": "FLASHINFER",
    "compilation-config": {"mode": 3, "cudagraph_mode": "FULL"},
    "enforce-eager": False,
    "enable-sleep-mode": True,
    "cpu-offload-gb": 4,
    "max-num-batched-tokens": 128,
}


@pytest.fixture(scope="module")
def server(tiny_model):
    with stock_vllm(tiny_model, FOR_TWO_GPUS) as server:
        yield server


def test_log_probabilities_match_transformers(server, tiny_model):
    import torch
    from transformers import AutoModelForCausalLM

    prompt = list(b"Longer than one block of the cache, and than one chunk of prefill. " * 3)
    request = {"max_tokens": 12, "temperature": 0, "ignore_eos": True, "logprobs": 0}
    reply = server.post("/v1/completions", prompt=prompt, return_token_ids=True, **request)
    [choice] = reply["choices"]

    model = AutoModelForCausalLM.from_pretrained(tiny_model)
    logits = model(torch.tensor([prompt + choice["token_ids"][:-1]])).logits[0, len(prompt) - 1 :]
    best = logits.log_softmax(-1).max(-1)
    assert choice["token_ids"] == best.indices.tolist()
    assert choice["logprobs"]["token_logprobs"] == pytest.approx(best.values.tolist(), abs=1e-4)


@pytest.mark.parametrize("cut", [{"top_k": 1}, {"top_p": 1e-6}, {"top_k": 5, "top_p": 1e-6}])
def test_top_k_and_top_p_can_leave_only_the_likeliest_token(server, cut):
    def text(**sampling):
        reply = server.post("/v1/completions", prompt="Once", max_tokens=6, **sampling)
        return reply["choices"][0]["text"]

    assert text(temperature=2, **cut) == text(temperature=0)


def test_only_the_api_server_holds_the_port(server):
    api_server = psutil.Process(server.process.pid)

    holders = [
        process
        for process in [api_server, *api_server.children(recursive=True)]
        if any(socket.laddr.port == server.port for socket in process.net_connections("tcp"))
    ]

    assert holders == [api_server]
