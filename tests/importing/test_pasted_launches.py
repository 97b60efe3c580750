"""Launches as they are copied from pages and terminals."""

import pytest


@pytest.mark.parametrize(
    "text",
    [
        "$ export CUDA_VISIBLE_DEVICES=1\n$ vllm serve m --port 81",
        "(llm) me@box:~/my work$ CUDA_VISIBLE_DEVICES=1 vllm serve m --port 81",
        "[root@box ~]# CUDA_VISIBLE_DEVICES=1 vllm serve m \\\n> --port 81",
        "```sh\nexport CUDA_VISIBLE_DEVICES=1\n```\nIt's then:\n```\nvllm serve m --port 81\n```",
        "CUDA_VISIBLE_DEVICES=1 vllm serve m --port 81 \\\n> log",
        "\x1b[32mCUDA_VISIBLE_DEVICES=1\x1b[0m vllm serve m --port 81",
        "```yaml\n  llm:\n    image: vllm/vllm-openai\n    command: m\n    ports: [81:8000]\n"
        "    environment: [CUDA_VISIBLE_DEVICES=1]\n```\n",
        "cat > u <<'END'\n[Service]\nEnvironment=CUDA_VISIBLE_DEVICES=1\n"
        "ExecStart=vllm serve m --port 81\nEND",
    ],
)
def test_what_surrounds_a_pasted_launch_changes_nothing(read, text):
    server = read(text, "pasted").server
    assert (server.model, server.port, server.gpus) == ("m", 81, [1])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("vllm serve m --api-key <hush> --port 81", "line 1 has a placeholder"),
        ("vllm serve /models/<name> --port 81", "line 1 has a placeholder"),
        ("vllm serve m \\\n  --port <port>\necho", "line 2 has a placeholder"),
        ("export HF_TOKEN=<your token>\nvllm serve m", "line 1 has a placeholder"),
        ("docker run -e HF_TOKEN=<hush> -p 81:8000 vllm/vllm-openai m", "has a placeholder"),
        ("model:\xa0m\nport: 81", "Line 1 has a no-break space"),
        ("vllm\xa0serve m", "Line 1 has a no-break space"),
        ("apiVersion: apps/v1\nkind: Deployment\n", "Kubernetes"),
        ("vllm serve m --served-model-name q \\ --port 81", "middle of a line"),
        ("docker run --rm \\ --gpus all \\ vllm/vllm-openai m", "middle of a line"),
        ("[Service]\nExecStart=vllm serve m --served-model-name q #short", "no comment can be"),
        ("sudo tee u <<END\n[Service]\nExecStart=$HOME/bin/vllm serve m\nEND", "writes a unit"),
        ("#!/bin/sh\ncat > c <<'END'\nservices:\n  llm:\nEND", "writes a Compose file"),
    ],
)
def test_a_paste_that_would_be_misread_is_refused(refusal, text, cause):
    message = refusal(text)
    assert cause in message
    assert "hush" not in message


def test_a_placeholder_in_quotes_is_not_saved_as_a_token(read):
    imported = read('docker run --env "HF_TOKEN=<secret>" vllm/vllm-openai m')
    assert imported.server.env == {}
    assert imported.warnings[0].startswith("HF_TOKEN is a placeholder")


def test_the_code_of_a_markdown_page(read):
    page = "# It's ours\n```sh\nvllm serve m\n```\nThen:\n```python\nprint(reply)\n```\n"
    for name in ("README.md", "SERVING.MD"):
        assert read(page, name).server.model == "m"


def test_brackets_that_are_no_placeholder_of_the_launch_do_no_harm(read):
    script = "echo usage: <model> port\nvllm serve m --served-model-name '<a>' \"x <b>\" <in >out"
    assert read(script).server.flags["served-model-name"] == ["<a>", "x <b>"]
