"""The first layers: what the server really runs with, that it answers, and that it writes sense."""

from dataclasses import replace

from modelctl.explain.values import quoted
from modelctl.records.endings import COMPLETE, CUT_BY_A_LIMIT
from modelctl.records.engine_settings import EngineSettings
from modelctl.servers.checks.probe import (
    QUESTION,
    HttpFailure,
    LayerFailed,
    LayerOutcome,
    Probe,
    failed,
    inconclusive,
    passed,
)
from modelctl.wording import counted

ANSWER = "Paris."
SHORT_TOKENS = 8
RAW_TOKENS = 24


def settings(probe: Probe) -> LayerOutcome:
    """Report the settings in force, which may not be those typed, and see that they agree."""
    server = probe.server
    facts = {"context": f"{server.context:,} tokens" if server.context else "unknown"}
    try:
        facts["template"] = f"a prompt ends in {quoted(_prompt_ending(probe), 100)}"
        if server.sampling_defaults is None:
            outcome = inconclusive("Without modelctl's recorder, the rest cannot be read.")
        else:
            facts |= _recorded_facts(probe)
            outcome = _coherence(probe)
    except LayerFailed as failure:
        outcome = failed(failure.problem)
    return replace(outcome, facts=facts)


def _prompt_ending(probe: Probe) -> str:
    try:
        return probe.prompt_ending()
    except HttpFailure as refusal:
        fix = "Give the model's chat template with --chat-template."
        raise LayerFailed(f"A chat cannot be rendered. {refusal.message}", fix) from None


def _recorded_facts(probe: Probe) -> dict[str, str]:
    server, flags = probe.server, probe.launch.flags
    defaults = ", ".join(f"{k}={v}" for k, v in (server.sampling_defaults or {}).items())
    eos = ", ".join(f"{each} {quoted(probe.detokenize([each]))}" for each in server.eos_ids)
    revision = f" at {server.tokenizer_revision}" if server.tokenizer_revision else ""
    return {
        "sampling": f"{defaults} (inherited or overridden)" if defaults else "vLLM's defaults",
        "EOS ids": eos or "none",
        "reasoning parser": server.reasoning_parser or "none",
        "tool parser": str(flags.get("tool-call-parser", "none")),
        "tokenizer": f"{server.tokenizer}{revision}",
    }


def _coherence(probe: Probe) -> LayerOutcome:
    server, asked = probe.server, probe.launch.flags.get("max-model-len", -1)
    if asked not in (-1, server.context):
        detail = f"The context is {server.context}, though --max-model-len asked for {asked}."
        raise LayerFailed(detail, f"modelctl restart {probe.launch.name}")
    turn_end = _turn_end(probe)
    # Some templates write nothing after an answer: the next role's header is the model's EOS.
    if not server.eos_ids or (turn_end and set(turn_end).isdisjoint(server.eos_ids)):
        ending = quoted(probe.detokenize(turn_end))
        detail = f"The template ends a turn with {ending}, which holds no EOS id: replies run on."
        fix = "Use the model's own template, or add the id to its generation_config.json."
        raise LayerFailed(detail, fix)
    return passed(" ".join(_cautions(server)) or "They agree with each other and with the launch.")


def _turn_end(probe: Probe) -> list[int]:
    """Return the tokens that the template puts after an answer."""
    chat = [{"role": "user", "content": QUESTION}, {"role": "assistant", "content": ANSWER}]
    rendered = probe.detokenize(probe.tokenize(messages=chat, add_generation_prompt=False))
    ending = rendered.rpartition(ANSWER)[2]
    return probe.tokenize(prompt=ending) if ending.strip() else []


def _cautions(server: EngineSettings) -> list[str]:
    cautions = []
    if server.default_max_tokens:
        cautions.append(f"A request with no max_tokens gets only {server.default_max_tokens:,}.")
    if server.reasoning_parser and (server.sampling_defaults or {}).get("temperature") == 0:
        cautions.append("Decoding is greedy by default, which makes reasoning prone to loops.")
    if server.tokenizer_revision != server.model_revision:
        cautions.append("The tokenizer is not from the same revision as the weights.")
    return cautions


def short_request(probe: Probe) -> LayerOutcome:
    reply = probe.ask(QUESTION, max_tokens=SHORT_TOKENS)
    verdict, tokens = reply.verdict, reply.choice.output_tokens or 0
    if verdict.ending not in COMPLETE | CUT_BY_A_LIMIT:
        raise LayerFailed(f"It ended as {verdict.ending}: {verdict.evidence}.", probe.logs)
    if not 0 < tokens <= SHORT_TOKENS:
        raise LayerFailed(f"It wrote {tokens} tokens when allowed {SHORT_TOKENS}.", probe.logs)
    return passed(f"{counted(tokens, 'token')} in {reply.seconds:.2f} s.")


def raw_output(probe: Probe) -> LayerOutcome:
    token_ids = probe.ask(QUESTION, max_tokens=RAW_TOKENS).token_ids
    if not token_ids:
        return inconclusive("The server does not return token ids.")
    raw = probe.detokenize(token_ids)
    if set(token_ids) == {0} and len(token_ids) > 1:
        fix = "Try another --dtype, --kv-cache-dtype or quantization."
        raise LayerFailed(f"It wrote only token 0, as it does on NaN logits: {quoted(raw)}", fix)
    stuck = len(token_ids) == RAW_TOKENS and len(set(token_ids)) <= 2
    if stuck or len(token_ids) == 1 or "\ufffd" in raw.rstrip("\ufffd"):
        return inconclusive(f"It wrote no sensible text: {quoted(raw, 100)}")
    return passed(quoted(raw, 100))
