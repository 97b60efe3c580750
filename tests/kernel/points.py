"""The budget's promises, each as a check with its expected tokens written out.

A check is given `serve(markers)`, which makes an engine: the kernel's, or the reference's.
"""

from dataclasses import replace

from modelctl_kernels.reference import Decision, Markers

THINK, END, TOOL, TURN, A, B, W, X = range(8)
START, ASSISTANT, TO, SELF, USER, WEATHER, MESSAGE = range(8, 15)
LEAD_OF_4, LEAD_OF_2, CONTINUATION = range(15, 18)

QWEN = Markers(
    starts=((THINK,),),
    end=(END,),
    forced=(END,),
    tool_calls=((TOOL,),),
    reopens=((THINK,),),
    turn_tokens=frozenset({TURN}),
    utf8={LEAD_OF_4: 3, LEAD_OF_2: 1, CONTINUATION: -1},
)
MUSE = Markers(
    starts=((TO, SELF, MESSAGE),),
    end=(END,),
    forced=(END,),
    tool_calls=((MESSAGE,),),
    reopens=((START, ASSISTANT, TO, SELF),),
    recurs=True,
    turn_tokens=frozenset({START}),
)
OPENED = [TURN, THINK]
HEADER = [START, ASSISTANT]
TO_SELF = [TO, SELF, MESSAGE]


def generate(engine, prompt, intended, budget, *, preempt=False, **settings):
    """The output of a model that writes `intended`, and resumes it after anything forced."""
    output, intended = [], list(intended)
    engine.admit(0, prompt, output, budget, **settings)
    while intended and len(output) < 40:
        [decision] = engine.step({0: []})[0]
        token = intended.pop(0) if decision.forced is None else decision.forced
        output.append(X if token in decision.forbidden else token)
        engine.commit(0, output[-1:])
        if preempt:
            engine.admit(0, prompt, output, budget, **settings)
    return output


def forced_text_is_delivered_whole(serve):
    for forced in [(END,), (A, B, END), (END, A, B), (A, END, B)]:
        engine = serve(replace(QWEN, forced=forced))
        assert generate(engine, OPENED, [W] * 4, 2) == [W, W, *forced, W, W]


def forced_text_is_delivered_once(serve):
    engine = serve(replace(QWEN, forced=(A, END, B)))
    for preempt in (False, True):
        later_end = generate(engine, OPENED, [W, W, END, W], 1, preempt=preempt)
        assert later_end == [W, A, END, B, W, END, W]
    assert generate(engine, OPENED, [W, END, W, W, W], 2) == [W, END, W, W, W]
    assert generate(engine, OPENED, [W, A, W], 2) == [W, A, A, END, B, W]


def a_reused_slot_starts_afresh(serve):
    engine = serve(QWEN)
    engine.admit(0, OPENED, [], 0)
    engine.admit(1, OPENED, [], 0)
    assert engine.step({0: []}) == {0: [Decision(END)]}
    engine.admit(0, OPENED, [], None)
    assert engine.step({0: [], 1: []}) == {0: [Decision()], 1: [Decision(END)]}


def drafts_are_judged_on_their_own_prefix(serve):
    engine = serve(replace(QWEN, forced=(END, A, B)))
    engine.admit(0, OPENED, [], 1)
    assert [d.forced for d in engine.step({0: [W, END, A]})[0]] == [None, END, A, B]
    engine.commit(0, [W, END])
    assert [d.forced for d in engine.step({0: [A, B]})[0]] == [A, B, None]


def one_budget_covers_recurring_sections(serve):
    first, second = [*TO_SELF, W, W, END], [*HEADER, *TO_SELF]
    output = generate(serve(MUSE), HEADER, [*first, *second, W, W], 3)
    assert output == [*first, *second, W, END, W]


def the_first_end_is_final_for_qwen(serve):
    intended = [W, END, THINK, W, W, W, W]
    assert generate(serve(QWEN), OPENED, intended, 3) == intended


def spent_reasoning_cannot_reopen(serve):
    assert generate(serve(QWEN), OPENED, [W, THINK, W], 1) == [W, END, X, W]


def a_tool_call_ends_reasoning(serve):
    intended = [W, TOOL, W, W, W, W]
    assert generate(serve(QWEN), OPENED, intended, 3) == intended
    bare_header = [*TO_SELF, W, TO, WEATHER, MESSAGE, W, W, W]
    assert generate(serve(MUSE), HEADER, bare_header, 4) == bare_header
    quoted_in_a_call = [TOOL, THINK, W, W, W]
    assert generate(serve(QWEN), [TURN], quoted_in_a_call, 1) == quoted_in_a_call


def only_the_current_turn_counts(serve):
    engine = serve(QWEN)
    quoted, history = [TURN, THINK, W, TURN], [TURN, THINK, W, END, W, TURN]
    assert generate(engine, quoted, [W, W, W], 1) == [W, W, W]
    assert generate(engine, history, [THINK, W, W], 1) == [THINK, W, END, W]
    assert generate(engine, [*OPENED, A, A, A], [W, W, W], 2) == [W, W, END, W]


def thinking_switched_off_is_left_alone(serve):
    assert generate(serve(QWEN), [*OPENED, END, A], [W, THINK, W], 0) == [W, THINK, W]


def the_end_waits_for_a_character(serve):
    engine = serve(QWEN)
    emoji = [LEAD_OF_4, *[CONTINUATION] * 3]
    assert generate(engine, OPENED, [*emoji, W], 1) == [*emoji, END, W]
    assert generate(engine, OPENED, [LEAD_OF_2, CONTINUATION, W], 1)[2] == END
    never_finished = [LEAD_OF_2] * 6
    assert generate(engine, OPENED, never_finished, 1).index(END) == 1 + 3


def forcing_overrides_a_mask(serve):
    engine = serve(QWEN)
    engine.admit(0, OPENED, [], 0)
    engine.admit(1, OPENED, [], 0, structured=True, obeys_mask=True)
    overridden, obeyed = engine.logits({0: [], 1: []}, masked=[END])
    assert overridden[END] == max(overridden)
    assert obeyed[END] == float("-inf")


def a_grammar_gets_nothing_after_the_natural_end(serve):
    engine = serve(replace(QWEN, forced=(A, END, B)))
    assert generate(engine, OPENED, [W, W], 1, structured=True) == [W, A, END, W]


def the_model_still_chooses_its_recipient(serve):
    engine, thought = serve(MUSE), [*TO_SELF, W]
    for recipient, written in [(USER, USER), (WEATHER, WEATHER), (SELF, X)]:
        output = generate(engine, HEADER, [*thought, *HEADER, TO, recipient, MESSAGE, SELF], 1)
        assert output == [*thought, END, *HEADER, TO, written, MESSAGE, SELF]


def a_marker_may_merge_with_its_neighbours(serve):
    opening, dotted, closing, closing_newline = range(20, 24)
    plain_text = Markers(
        starts=((opening, A, closing),),
        end=(opening, B, closing),
        forced=(opening, B, closing_newline),
        merged_before={opening: frozenset({dotted})},
        merged_after={closing: frozenset({closing_newline})},
    )
    engine, opened = serve(plain_text), [dotted, A, closing_newline]
    assert generate(engine, opened, [W, W], 1) == [W, *plain_text.forced, W]
    natural = [dotted, B, closing_newline, W, W, W]
    assert generate(engine, opened, natural, 3) == natural


def a_plain_text_header_begins_a_turn(serve):
    engine = serve(replace(QWEN, turn_tokens=frozenset(), headers=((A, B),)))
    quoting_both = [THINK, W, END, A, B]
    assert generate(engine, quoting_both, [THINK, W, W], 1) == [THINK, W, END, W]


def the_only_token_allowed_is_never_banned(serve):
    engine = serve(replace(QWEN, reopens=((THINK,), (X,))))
    engine.admit(0, OPENED, [END], 0)
    for allowed, left in [({THINK}, {THINK}), ({THINK, X}, {X}), ({THINK, 39}, {39})]:
        [row] = engine.logits({0: []}, masked=set(range(40)) - allowed)
        assert {token for token, logit in enumerate(row) if logit == 0} == left
