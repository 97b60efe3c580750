"""The half of releases.py that runs in the other release: some checks, then vLLM's own command."""

import dataclasses
import importlib
import pkgutil
import sys
from types import SimpleNamespace


def import_the_bundle(unused):
    import modelctl.plugin

    assert "bundles" in modelctl.plugin.__file__
    for module in pkgutil.iter_modules(modelctl.plugin.__path__):
        if module.name != unused:
            importlib.import_module(f"modelctl.plugin.{module.name}")
    print("  ok: the bundle imports", flush=True)


def parse_a_reply(model, name):
    from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest
    from vllm.reasoning import ReasoningParserManager
    from vllm.tokenizers import get_tokenizer

    tokenizer, text = get_tokenizer(model), "<think>a</think>b"
    make = ReasoningParserManager.get_reasoning_parser(name)
    request = ChatCompletionRequest(model=model, messages=[])
    assert make(tokenizer).extract_reasoning(text, request) == ("a", "b")
    parser, ids, deltas = make(tokenizer), tokenizer.encode(text, add_special_tokens=False), []
    assert not parser.is_reasoning_end(tokenizer.encode("<|im_start|>assistant\n"))
    for n in range(len(ids)):
        spans = (ids[:n], ids[: n + 1], ids[n : n + 1])
        deltas.append(parser.extract_reasoning_streaming(*map(tokenizer.decode, spans), *spans))
    assert "".join(delta.reasoning or "" for delta in deltas if delta) == "a"
    assert "".join(delta.content or "" for delta in deltas if delta) == "b"
    print(f"  ok: {name} splits a reply, whole and streamed", flush=True)


def record_a_request():
    from vllm.v1.engine import FinishReason
    from vllm.v1.metrics.stats import FinishedRequestStats

    from modelctl.plugin.recorder_stats import RecordFinished

    stats = FinishedRequestStats(FinishReason.STOP, num_prompt_tokens=1, num_generation_tokens=2)
    logger = RecordFinished(None, [0])
    logger.record(None, SimpleNamespace(finished_requests=[stats]))
    assert not logger._broken, dataclasses.asdict(stats)
    print("  ok: the recorder takes the engine's statistics", flush=True)


if __name__ == "__main__":
    from vllm import platforms
    from vllm.platforms.cpu import CpuPlatform

    platforms.current_platform = CpuPlatform()
    import_the_bundle(unused=sys.argv.pop(1))
    parse_a_reply(sys.argv[3], sys.argv[sys.argv.index("--reasoning-parser") + 1])
    record_a_request()

    from vllm.entrypoints.cli.main import main

    main()
