"""Decide why a choice ended."""

import re

from modelctl.explain import findings, limits
from modelctl.explain.choice import NOT_GIVEN, NOT_KEPT, Choice
from modelctl.explain.request import SentRequest
from modelctl.explain.values import quoted
from modelctl.explain.verdict import FIXES, ChoiceFacts, Verdict
from modelctl.records.endings import CUT_BY_A_LIMIT, ChoiceFlag, Ending
from modelctl.records.engine_settings import EngineSettings

NOTHING_KNOWN = EngineSettings()
SGLANG_NAN = "NaN happened"
_TOO_LONG = re.compile("context (?:length|window)|max_model_len|[Pp]rompt is too long")


def judge(
    choice: Choice,
    request: SentRequest | None = None,
    server: EngineSettings = NOTHING_KNOWN,
    budget: int | None = None,
    closing_words: str | None = None,
) -> Verdict:
    """Say why a choice ended, and what else is wrong with it.

    `budget` and `closing_words` are what the server would enforce, where that is known.
    """
    if budget is None and request:
        budget = request.budget
    case = ChoiceFacts(choice, request, server, budget, closing_words)
    verdict = _ending(case)
    case.ending = verdict.ending
    verdict.findings, verdict.answered = findings.find_all(case), case.may_have_answered
    if verdict.ending in CUT_BY_A_LIMIT and any(
        each.flag is ChoiceFlag.REASONING_LOOP for each in verdict.findings
    ):
        verdict.fix = None  # A loop fills any limit.
    elif choice.fix:
        verdict.fix = choice.fix
    return verdict


def _ending(case: ChoiceFacts) -> Verdict:
    choice = case.choice
    if choice.finish == NOT_KEPT:
        return Verdict(Ending.UNKNOWN, choice.signal)
    if choice.finish == NOT_GIVEN:
        return Verdict.usual(Ending.NO_FINISH_REASON, f"{choice.signal} and gave no finish reason")
    if case.only_scores:
        return Verdict(Ending.SCORED, "the request only scores its prompt")
    match choice.finish:
        case "stop" | "tool_calls" | "function_call":
            return _stopped(case)
        case "length":
            return limits.judge_length(case)
        case "context":
            return Verdict.usual(Ending.CONTEXT_LIMIT, choice.signal)
        case "repetition":
            return Verdict.usual(Ending.REPETITION, choice.signal)
        case "abort" if choice.api == "anthropic":
            return Verdict.usual(Ending.ABORTED, f"{choice.signal}: an abort, or repetition")
        case "abort":
            return Verdict.usual(Ending.ABORTED, choice.signal)
        case "interrupt":
            return Verdict(Ending.ABORTED, choice.signal)
        case "content_filter":
            return Verdict(Ending.ABORTED, f"a content filter ended it: {choice.signal}")
        case "error" if choice.error:
            return _failed(choice.error)
        case "error":
            return Verdict.usual(Ending.ERROR, choice.signal or "it failed with no message")
        case None:
            evidence = "the response breaks off with no finish reason and no error"
            return Verdict.usual(Ending.CONNECTION_LOST, choice.error or evidence)
    return Verdict.usual(Ending.ERROR, f"{choice.signal}, which is no known ending")


def _stopped(case: ChoiceFacts) -> Verdict:
    choice, request = case.choice, case.request
    if choice.stop == SGLANG_NAN and not (request and SGLANG_NAN in request.stop_strings):
        evidence = f"SGLang sampled an invalid token, and says so as the stop {SGLANG_NAN!r}"
        return Verdict.usual(Ending.ERROR, evidence)
    if choice.may_be_cut and (reached := limits.limit_reached(case)):
        return reached
    if isinstance(choice.stop, str):
        evidence = f"the stop string {quoted(choice.stop)} matched"
        return Verdict(
            Ending.STOP_STRING, evidence, "If that was early, change the request's stop."
        )
    if choice.tool_calls or choice.finish != "stop":
        # Some releases say tool_calls for a call that a limit cut.
        cut = choice.finish != "stop" and limits.limit_reached(case)
        names = ", ".join(quoted(call.name) for call in choice.tool_calls)
        return cut or Verdict(Ending.TOOL_CALL, f"it called {names}" if names else choice.signal)
    if choice.stop is not None:
        return _stopped_by_id(choice.stop, request, case.server)
    if choice.reports_stop:
        return Verdict(Ending.EOS, f"{choice.signal}, and no stop string or stop id matched")
    if request and request.stop_strings:
        return Verdict(Ending.EOS, f"{choice.signal}; a stop string would look the same here")
    return Verdict(Ending.EOS, choice.signal)


def _stopped_by_id(token_id: int, request: SentRequest | None, server: EngineSettings) -> Verdict:
    fix = "If that was early, change the request's stop_token_ids."
    if request and token_id in request.stop_ids:
        return Verdict(Ending.STOP_TOKEN, f"token {token_id} is in stop_token_ids", fix)
    if token_id in server.eos_ids:
        return Verdict(Ending.EOS, f"token {token_id} is one of the model's EOS ids")
    if server.eos_ids:
        return Verdict(Ending.STOP_TOKEN, f"token {token_id} is none of the model's EOS ids", fix)
    if request:
        return Verdict(Ending.EOS, f"token {token_id} is not in the request, so a secondary EOS id")
    if family := findings.family_of(token_id):
        return Verdict(Ending.EOS, f"token {token_id} is an EOS id of {family} models")
    evidence = f"token {token_id} is a stop id or a secondary EOS id; --request would say which"
    return Verdict(Ending.STOP_TOKEN, evidence)


def _failed(message: str) -> Verdict:
    evidence = f"the error is {quoted(message, limit=240)}"
    if _TOO_LONG.search(message):
        return Verdict(Ending.ERROR, evidence, FIXES[Ending.CONTEXT_LIMIT])
    if parameter := re.search(r"\(parameter=(\w+)", message):
        return Verdict(Ending.ERROR, evidence, f"Change {parameter[1]} in the request.")
    return Verdict.usual(Ending.ERROR, evidence)
