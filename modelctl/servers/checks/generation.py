"""Layers that need no parser: the server answers, and what it writes is sane."""

from modelctl.explain.values import quoted
from modelctl.records.endings import COMPLETE, CUT_BY_A_LIMIT
from modelctl.servers.checks.outcome import Failure, Outcome, inconclusive, passed
from modelctl.servers.checks.probe import QUESTION, Probe
from modelctl.wording import counted

SHORT_TOKENS = 8
RAW_TOKENS = 24


def short_request(probe: Probe) -> Outcome:
    reply = probe.ask(QUESTION, max_tokens=SHORT_TOKENS)
    verdict, tokens = reply.verdict, reply.choice.output_tokens or 0
    if verdict.ending not in COMPLETE | CUT_BY_A_LIMIT:
        raise Failure(f"It ended as {verdict.ending}: {verdict.evidence}.", probe.logs)
    if not 0 < tokens <= SHORT_TOKENS:
        raise Failure(f"It wrote {tokens} tokens when allowed {SHORT_TOKENS}.", probe.logs)
    return passed(f"{counted(tokens, 'token')} in {reply.seconds:.2f} s.")


def raw_output(probe: Probe) -> Outcome:
    token_ids = probe.ask(QUESTION, max_tokens=RAW_TOKENS).token_ids
    if not token_ids:
        return inconclusive("The server does not return token ids.")
    raw = probe.detokenize(token_ids)
    if set(token_ids) == {0} and len(token_ids) > 1:
        fix = "Try another --dtype, --kv-cache-dtype or quantization."
        raise Failure(f"It wrote only token 0, as it does on NaN logits: {quoted(raw)}", fix)
    stuck = len(token_ids) == RAW_TOKENS and len(set(token_ids)) <= 2
    if stuck or len(token_ids) == 1 or "\ufffd" in raw.rstrip("\ufffd"):
        return inconclusive(f"It wrote no sensible text: {quoted(raw, 100)}")
    return passed(quoted(raw, 100))
