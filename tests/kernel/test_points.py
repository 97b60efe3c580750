"""Each promise holds of the reference and of the kernel, and fails once its logic is removed."""

import shutil
from functools import partial
from importlib import import_module
from pathlib import Path

import pytest

from modelctl_kernels.reference import Decision, decide
from tests.kernel import points
from tests.kernel.engine import Engine

# A check, then the file, the logic, and what is left without it.
REMOVALS = [
    (
        points.forced_text_is_delivered_whole,
        ("automaton", "delivered == text_length,", "(delivered == text_length) | closes,"),
    ),
    (
        points.forced_text_is_delivered_once,
        ("admit", "while (seen < length) & (state[0] != OFF):", "seen = length\n    while False:"),
    ),
    (points.a_reused_slot_starts_afresh, ("admit", "        tl.store(slot, OFF)\n", "")),
    (
        points.drafts_are_judged_on_their_own_prefix,
        ("step", "state = advance(state, tl.load(row_tokens + row),", "advance(state, row,"),
    ),
    (points.one_budget_covers_recurring_sections, ("automaton", "if L.recurs:", "if False:")),
    (points.the_first_end_is_final_for_qwen, ("automaton", "if L.recurs:", "if True:")),
    (points.spent_reasoning_cannot_reopen, ("step", "static_range(L.bans)", "static_range(0)")),
    (
        points.a_tool_call_ends_reasoning,
        ("layout", "last_bits(markers.closers)", "last_bits([markers.end])"),
    ),
    (points.only_the_current_turn_counts, ("admit", " | L.turn", "")),
    (points.thinking_switched_off_is_left_alone, ("admit", "if not L.recurs:", "if False:")),
    (points.the_end_waits_for_a_character, ("automaton", "if L.utf8:", "if False:")),
    (points.forcing_overrides_a_mask, ("step", "(obeys_mask == 0) | ", "")),
    (
        points.a_grammar_gets_nothing_after_the_natural_end,
        ("launcher", "if structured else", "if False else"),
    ),
    (
        points.the_model_still_chooses_its_recipient,
        ("step", "(matched & prefix) == prefix", "True"),
    ),
    (points.a_marker_may_merge_with_its_neighbours, ("layout", "in place:", "in [min(place)]:")),
    (points.a_plain_text_header_begins_a_turn, ("layout", " | last_bits(markers.headers)", "")),
    (points.the_only_token_allowed_is_never_banned, ("step", " & (others != token)", "")),
]
ABOUT_LOGITS = (points.forcing_overrides_a_mask, points.the_only_token_allowed_is_never_banned)
CHECKS = [check for check, _ in REMOVALS]
NAMES = [check.__name__ for check in CHECKS]


class ReferenceEngine:
    def __init__(self, markers):
        self.markers, self.requests = markers, {}

    def admit(self, slot, prompt, output, budget, structured=False):
        self.requests[slot] = (prompt, list(output), budget, structured)

    def commit(self, slot, tokens):
        self.requests[slot][1].extend(tokens)

    def step(self, drafts):
        return {
            slot: [self.decide(slot, tokens[:depth]) for depth in range(len(tokens) + 1)]
            for slot, tokens in drafts.items()
        }

    def decide(self, slot, drafts):
        prompt, output, budget, structured = self.requests[slot]
        if budget is None:
            return Decision()
        return decide(self.markers, prompt, output + drafts, budget, structured=structured)


@pytest.mark.parametrize("check", [c for c in CHECKS if c not in ABOUT_LOGITS])
def test_the_reference(check):
    check(ReferenceEngine)


@pytest.mark.slow
@pytest.mark.parametrize("check", CHECKS)
def test_the_kernel(check, launcher):
    check(partial(Engine, launcher))


@pytest.mark.slow
@pytest.mark.parametrize(("check", "removal"), REMOVALS, ids=NAMES)
def test_a_kernel_without_the_logic_fails(check, removal, launcher, tmp_path, monkeypatch):
    module, logic, remainder = removal
    package = tmp_path / f"without_{check.__name__}"
    shutil.copytree(Path(launcher.__file__).parent, package, ignore=lambda *_: ["__pycache__"])
    for file in package.glob("*.py"):
        source = file.read_text().replace("modelctl_kernels", package.name)
        if file.stem == module:
            assert source.count(logic) == 1
            source = source.replace(logic, remainder)
        file.write_text(source)
    monkeypatch.syspath_prepend(tmp_path)

    with pytest.raises(AssertionError):
        check(partial(Engine, import_module(f"{package.name}.launcher")))
