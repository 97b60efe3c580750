"""`tune` on real vLLM, with a random model: its next token depends on every token before it."""

import asyncio
import json
import os
import shutil

import pytest

from modelctl.tuning import store
from modelctl.tuning.api import connected
from modelctl.tuning.generation import AnswerSource, jobs_for
from modelctl.tuning.prompts import PromptRow
from modelctl.tuning.server import tuned_server
from tests.conftest import move_into
from tests.support.models import TOKEN_IDS
from tests.support.processes import free_port

pytestmark = pytest.mark.vllm

THINK, UNTHINK, EOS = (TOKEN_IDS[name] for name in ("<think>", "</think>", "<|im_end|>"))
GREEDY = {
    "messages": [{"role": "user", "content": "Why?"}],
    "chat_template_kwargs": {"open_think": True},
    "temperature": 0,
    "repetition_penalty": 1.5,
    "max_tokens": 20,
}
REQUESTS = [
    GREEDY,
    # It opens reasoning itself, and would reopen it at every step.
    GREEDY | {"chat_template_kwargs": {}, "logit_bias": {str(THINK): 20}},
    # Every cut falls inside a character.
    GREEDY | {"allowed_token_ids": [0xE2, 0xE3, 0xF0]},
    GREEDY | {"temperature": 1, "seed": 3},
]


@pytest.fixture(scope="module")
def served(module_home, tiny_model):
    home = module_home()
    forced = json.dumps({"reasoning_end_str": ".</think>A:"})
    model = shutil.copytree(tiny_model, home.root / "model")
    flags = ("--name", "tiny", "--emulate", "--port", free_port(), "--reasoning-config", forced)
    home.run("start", model, *flags)
    return home


def test_a_replay_gives_the_tokens_of_a_request_with_that_budget(served, monkeypatch):
    move_into(served.root, monkeypatch)
    server = tuned_server("tiny")
    jobs = list(jobs_for([PromptRow(1, each, None, {}) for each in REQUESTS], server, 1, None))
    assert not any(job.no_replay for job in jobs)

    async def compare(generator, api, job, budget):
        trace = await generator.trace(job)
        real = await api.chat(job.request | {"thinking_token_budget": budget})
        assert await generator.replayed(job, trace, budget) == real.output
        assert real.output.ids != trace.ids

    async def compare_all(work):
        async with connected(server.launch, 16, 300) as api:
            generator = AnswerSource(server, api, work)
            await asyncio.gather(*(compare(generator, api, j, b) for j in jobs for b in (0, 5)))

    with store.opened("tiny", fresh=True) as work:
        asyncio.run(compare_all(work))


def test_a_run_resumes_and_leaves_no_record(served):
    settings = {
        "chat_template_kwargs": {"open_think": True},
        "allowed_token_ids": [*b"12", UNTHINK, EOS],
        "min_tokens": 10,
        "logit_bias": {str(EOS): 20, str(UNTHINK): -1},
        "temperature": 1,
    }
    rows = [{"prompt": f"Why {seed}?", "seed": seed, **settings} for seed in range(3)]
    rows[0]["presence_penalty"] = 0.1
    file = served.write("prompts.jsonl", "\n".join(map(json.dumps, rows)))
    first, again = (served.json("tune", file, "--budgets", "0,64") for _ in range(2))
    assert [point["budget"] for point in first["budgets"]] == [0, 64, None]
    assert [point["cut"] for point in first["budgets"]] == [1, 0, 0]
    assert "presence penalty" in first["notes"][0]
    assert first["generated_tokens"] > again["generated_tokens"] == 0
    assert again["budgets"] == first["budgets"]
    assert served.json("lengths", exit=3)["error"]["code"] == "no-record"


def test_new_weights_in_the_same_folder_are_another_model(served, monkeypatch):
    move_into(served.root, monkeypatch)
    before, weights = tuned_server("tiny").identity, served.root / "model/model.safetensors"
    assert tuned_server("tiny").identity == before
    os.utime(weights, (0, weights.stat().st_mtime - 1))
    assert tuned_server("tiny").identity != before
