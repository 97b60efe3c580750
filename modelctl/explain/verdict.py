"""What is known about one choice, and what `explain` concludes from it."""

from dataclasses import dataclass, field, replace

from modelctl.explain import markup
from modelctl.explain.choice import SCORED, Choice
from modelctl.explain.request import SentRequest
from modelctl.records.endings import PASSING, ChoiceFlag, Ending
from modelctl.records.engine_settings import EngineSettings

FIXES = {
    Ending.MAX_TOKENS: "Raise max_tokens in the request.",
    Ending.CONTEXT_LIMIT: "Raise the server's --max-model-len.",
    Ending.LENGTH: "Pass --server NAME, --max-model-len N or --request FILE to find the limit.",
    Ending.REPETITION: "Raise presence_penalty, or min_count in repetition_detection.",
    Ending.ABORTED: "Send it again: the server was stopped or paused while it ran.",
    Ending.ERROR: "Read the server's log with `modelctl logs`.",
    Ending.CONNECTION_LOST: "Raise the timeout of the client, or of a proxy in between.",
    Ending.NO_FINISH_REASON: "Look for an error in `modelctl logs`, and in any gateway's log.",
}


SPOILING = frozenset(
    {
        ChoiceFlag.NO_ANSWER,
        ChoiceFlag.STOP_IN_REASONING,
        ChoiceFlag.STOP_IN_WORD,
        ChoiceFlag.CUT_TOOL_CALL,
        ChoiceFlag.MALFORMED_TOOL_CALL,
        ChoiceFlag.MISSING_TOOL_CALL,
        ChoiceFlag.OUTPUT_LOST,
        ChoiceFlag.REASONING_LEAKED,
    }
)
"""These make a response unfit to score. The other flags are advice."""


@dataclass(slots=True)
class Symptom:
    flag: ChoiceFlag
    evidence: str
    fix: str | None = None


@dataclass(slots=True)
class Verdict:
    ending: Ending
    evidence: str
    fix: str | None = None
    findings: list[Symptom] = field(default_factory=list)
    answered: bool = True

    @classmethod
    def usual(cls, ending: Ending, evidence: str) -> "Verdict":
        """Make a verdict with the fix that its ending usually has."""
        return cls(ending, evidence, FIXES[ending])

    @property
    def is_problem(self) -> bool:
        return self.ending not in PASSING or any(each.flag in SPOILING for each in self.findings)


OPENER_AND_EOS_TOKENS = 2


@dataclass(slots=True)
class ChoiceFacts:
    """All that is known about one choice, with its reasoning told apart from its answer."""

    choice: Choice
    request: SentRequest | None
    server: EngineSettings
    budget: int | None
    closing_words: str | None = None
    """What the server forces before the end marker, if that is known. Usually nothing."""
    ending: Ending = Ending.UNKNOWN
    """Judged from the rest, before the finders look."""
    reasoning: str = field(init=False)
    answer: str = field(init=False)
    thought: bool = field(init=False)
    called: bool = field(init=False)
    answered: bool = field(init=False)
    """Whether anything but reasoning came back."""
    only_thought: bool = field(init=False)

    def __post_init__(self) -> None:
        choice = self.choice = _after_the_prompt(self.choice, self.request)
        self.reasoning, self.answer = choice.reasoning, choice.content
        if not self.reasoning and not self.only_scores:
            self.reasoning, self.answer = markup.split_raw(choice.content)
            if choice.starts_thinking and self.answer == choice.content:
                self.reasoning, self.answer = _split_at_a_call(choice.content)
        self.thought = bool(self.reasoning.strip() or choice.reasoning_tokens)
        self.called = bool(choice.tool_calls)
        self.answered = self.called or choice.has_media or bool(self.answer.strip())
        self.only_thought = self.thought and not self.answered

    @property
    def may_have_answered(self) -> bool:
        """Whether it answered, or the file shows too little to say that it did not."""
        return self.answered or (self.ending is Ending.UNKNOWN and self.choice.withholds)

    @property
    def only_scores(self) -> bool:
        asked = self.request is not None and self.request.only_scores
        return self.choice.finish == SCORED or (self.choice.finish == "length" and asked)

    @property
    def thinking_was_closed(self) -> bool:
        choice = self.choice
        if not self.only_thought:
            return True
        if choice.content and (choice.reasoning or markup.reasoning_end(choice.content)):
            return True
        if not choice.output_tokens or not choice.reasoning_tokens:
            return False
        return choice.output_tokens - choice.reasoning_tokens > OPENER_AND_EOS_TOKENS


def _after_the_prompt(choice: Choice, request: SentRequest | None) -> Choice:
    """Take an echoed prompt off a choice, and note whether the prompt opened a thought."""
    if request is None or not (request.prompts or request.echoes):
        return choice
    prompt, opened = request.prompt_of(choice.index)
    content = choice.content
    if request.echoes and prompt and content.startswith(prompt):
        content = content[len(prompt) :]
    elif request.echoes and (start := markup.left_open(content)):  # As for a prompt of token ids.
        content, opened = content.rpartition(start)[2], True
    if not opened and content == choice.content:
        return choice
    return replace(choice, content=content, starts_thinking=opened or choice.starts_thinking)


def _split_at_a_call(text: str) -> tuple[str, str]:
    """Split thinking from a call, since some families put no end marker between them."""
    call = markup.tool_call_start(text)
    at = text.index(call) if call else len(text)
    return text[:at], text[at:]
