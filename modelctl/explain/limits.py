"""Which limit cut a response. vLLM says `length` for all of them, so only the counts can tell."""

from modelctl.explain.verdict import ChoiceFacts, Verdict
from modelctl.records.endings import Ending

COMPLETIONS_DEFAULT = 16


def limit_reached(case: ChoiceFacts) -> Verdict | None:
    """Find the limit that the counts equal, if any. Raising the other would change nothing."""
    request, prompt, output = case.request, _prompt_tokens(case), case.choice.output_tokens
    if output is None:
        return None
    if prompt is not None and prompt + output == case.server.context:
        evidence = f"{prompt:,} prompt + {output:,} output tokens fill the context"
        return Verdict.usual(Ending.CONTEXT_LIMIT, f"{evidence} of {prompt + output:,}")
    if request and output == request.max_tokens:
        evidence = f"{output:,} output tokens equal the request's {request.limit_field}"
        return Verdict(Ending.MAX_TOKENS, evidence, f"Raise {request.limit_field}.")
    return None


def got_completions_default(case: ChoiceFacts) -> bool:
    return (
        case.choice.api == "completions"
        and case.choice.finish == "length"
        and case.choice.output_tokens == COMPLETIONS_DEFAULT
        and (case.request is None or case.request.max_tokens is None)
    )


def judge_length(case: ChoiceFacts) -> Verdict:
    choice, request, server = case.choice, case.request, case.server
    if (output := choice.output_tokens) is None:
        return _from_limits_alone(case)
    if verdict := limit_reached(case):
        return verdict
    asked = request.max_tokens if request else None
    prompt, context = _prompt_tokens(case), server.context
    counted = f"{output:,} output tokens"
    if got_completions_default(case):
        evidence = f"{counted} equal the default of /v1/completions"
        return Verdict(Ending.MAX_TOKENS, evidence, "Set max_tokens in the request.")
    if output == server.default_max_tokens:
        evidence = f"{counted} equal the server's max_new_tokens"
        fix = "Raise max_new_tokens with --override-generation-config."
        return Verdict(Ending.MAX_TOKENS, evidence, fix)
    if prompt is None or context is None:
        if request is None:
            evidence = f"{choice.signal} after {counted}, but no limit is known to match"
            return Verdict.usual(Ending.LENGTH, evidence)
        fix = "Pass --server NAME or --max-model-len N to find the limit."
        evidence = f"no limit in the request matches {counted}"
        return Verdict(Ending.LENGTH, f"{evidence}: the context or a server-side cap did it", fix)
    used = f"{prompt:,} prompt + {counted}"
    if prompt + output > context:
        fix = "Pass the --max-model-len that this response was generated with."
        return Verdict(Ending.LENGTH, f"{used} do not fit in a context of {context:,}", fix)
    if asked is not None:
        evidence = f"{used} reach neither the context of {context:,} nor the request's {asked:,}"
        fix = "Look for max_new_tokens in the server's --override-generation-config."
        return Verdict(Ending.LENGTH, evidence, fix)
    evidence = f"{choice.signal}, and {used} leave room in the context of {context:,}"
    return Verdict.usual(Ending.MAX_TOKENS, evidence)


def _from_limits_alone(case: ChoiceFacts) -> Verdict:
    """Judge a choice that has no count of its own: the lowest limit must have come first."""
    choice, request, server = case.choice, case.request, case.server
    prompt, asked = _prompt_tokens(case), request.max_tokens if request else None
    if asked is not None and prompt is not None and server.context is not None:
        room = server.context - prompt
        if asked < room:
            evidence = f"{choice.signal}, and max_tokens is below the {room:,} tokens left"
            return Verdict.usual(Ending.MAX_TOKENS, evidence)
        if (server.default_max_tokens or room) >= room:  # A lower one may be a cap.
            evidence = f"{choice.signal}, and the prompt left only {room:,} tokens"
            return Verdict.usual(Ending.CONTEXT_LIMIT, evidence)
    if choice.prompt_tokens is None:
        fix = "Save the usage: a stream needs stream_options.include_usage."
        return Verdict(Ending.LENGTH, f"{choice.signal}, with no token counts to say why", fix)
    evidence = f"{choice.signal}, but the usage is summed over several choices"
    return Verdict.usual(Ending.LENGTH, evidence)


def _prompt_tokens(case: ChoiceFacts) -> int | None:
    return None if case.request and case.request.several_prompts else case.choice.prompt_tokens
