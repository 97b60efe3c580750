"""A replay gives the tokens of a request with that budget, for any model and any markers."""

import asyncio
import random

from hypothesis import given, settings
from hypothesis import strategies as st

from modelctl.tuning.replay import OutputTokens, replay
from modelctl_kernels.reference import Markers, decide

END, LIMIT = 0, 40
FAMILIES = [
    Markers(starts=((1,),), end=(2,), forced=(5, 2, 5), reopens=((1,),), utf8={3: 2, 4: -1}),
    Markers(starts=((1, 3),), end=(2, 3), forced=(2, 3), reopens=((1, 3),), tool_calls=((4, 4),)),
    Markers(starts=((1, 3),), end=(2,), forced=(2,), reopens=((4, 1), (5,)), recurs=True),
]


def generate(model, markers, prompt, budget, room, banned=frozenset()):
    """Greedy decoding, by a model whose ranking of the tokens depends on all before them."""
    output = []
    while len(output) < room and END not in output:
        dice = random.Random(str((model, prompt + output)))
        ranking = [END] * (dice.random() < 0.05) + dice.sample(range(1, 6), 5)
        decision = decide(markers, prompt, output, budget)
        allowed = (token for token in ranking if token not in decision.forbidden | banned)
        output.append(decision.forced or next(allowed))
    return OutputTokens(output, END not in output)


@settings(max_examples=150)
@given(st.integers(), st.sampled_from(FAMILIES), st.booleans(), st.integers(0, 8))
def test_a_replay_is_the_request(model, markers, prompt_opens, budget):
    prompt = [9, *(markers.starts[0] if prompt_opens else ())]

    async def go_on(output, room, banned):
        return generate(model, markers, prompt + output, 0, room, banned)

    trace = generate(model, markers, prompt, LIMIT, LIMIT)
    replayed = asyncio.run(replay(markers, prompt, trace, budget, LIMIT, go_on))
    assert replayed == generate(model, markers, prompt, budget, LIMIT)
