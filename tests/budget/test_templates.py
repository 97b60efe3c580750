"""Reading a model from its chat template."""

import pytest

from modelctl.budget import recognition
from modelctl.budget.format import Switch
from modelctl.budget.recognition import Model
from modelctl.budget.template import MAX_CHARACTERS, read_template
from modelctl.runtimes.reasoning import ReasoningSetup
from tests.budget.templates import DO_NOT_REASON, QWEN3, SHAPES, choice, template

pytestmark = pytest.mark.slow


def reasoning(text, model_type, name="model"):
    found = ReasoningSetup(Model(name, model_type, text), {}, was_read=True, pools=False).format
    return found and tuple(found.as_json().values())


@pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
def test_each_shape(shape):
    assert reasoning(shape.template, shape.model_type) == shape[2:]


@pytest.mark.parametrize(("text", "model_type"), DO_NOT_REASON.values(), ids=DO_NOT_REASON)
def test_a_model_that_does_not_reason(text, model_type):
    assert read_template(text).error is None
    assert reasoning(text, model_type) is None


@pytest.mark.parametrize(
    ("shape", "switch"),
    [
        ("finished turn", Switch("enable_thinking", True, False, on_by_default=True)),
        ("off by default", Switch("thinking", True, False, on_by_default=False)),
        ("a switch of its own", Switch("quick", False, True, on_by_default=True)),
        ("switched in a message", None),
    ],
)
def test_the_switch(shape, switch):
    assert read_template(SHAPES[shape].template).switch == switch


def test_an_effort_that_means_none_is_found():
    picky = "{{ 1 / (reasoning_effort | default('low') in ('no_think', 'low', 'high')) }}"
    assert read_template(picky + template()).efforts == {
        **{"none": "no_think", "minimal": "low"},
        **dict.fromkeys(("medium", "xhigh", "max"), "high"),
    }


def test_a_rejected_effort_becomes_one_with_the_usual_markers():
    tags = "{{ '<think' + {'low': '_fast>', 'high': '>'}[reasoning_effort | default('high')] }}"
    efforts = read_template(template(prompt=tags)).efforts
    assert (efforts["none"], efforts["minimal"], "low" in efforts) == ("high", "high", False)


@pytest.mark.parametrize(
    ("shape", "model_type", "parser"),
    [
        ("only in a turn that calls a tool", "diffusion_gemma", "gemma4"),
        ("switched in a message", "ricursive", "ripple"),
        ("switched in a message", "granite", "modelctl"),
        ("the same type, in ChatML", "granite", "granite_thinking_parser"),
        ("switched in a message", "glm46v", "glm45"),
        ("switched in a message", "hunyuan_vl", "hunyuan_a13b"),
        ("switched in a message", "qwen4_exp", "qwen3"),
        ("always open, with no turn to read", "deepseek_v4", "deepseek_v4"),
        ("an answer or an action follows", "cohere_compass", "cohere_command3"),
    ],
)
def test_the_parser_of_a_familys_other_model_types(shape, model_type, parser):
    assert reasoning(SHAPES[shape].template, model_type)[-1] == parser


def test_a_name_can_say_that_a_model_does_not_think():
    history, model_type = DO_NOT_REASON["renders the past reasoning of its siblings"]
    assert reasoning(history, model_type, "Nano-Thinking")
    assert not reasoning(history, model_type, "Nano-Non-Thinking")


def test_a_model_that_thinks_only_when_asked_gets_a_parser_that_expects_no_thought():
    asked = choice("enable_thinking", "Think between <think> and </think>.") + template()
    assert reasoning(asked, "llama") == ("<think>", "</think>", "</think>", "modelctl")


def test_the_name_decides_where_a_template_only_strips():
    strips, _ = DO_NOT_REASON["strips past reasoning"]
    assert reasoning(strips, "lfm2", "Nano-Thinking")[:3] == ("<think>", "</think>", "</think>")
    assert not reasoning(strips, "llama", "Nano")


def test_what_transformers_gives_a_template_is_there():
    uses = "{{ strftime_now('%Y') + {'é': 1} | tojson(indent=1) + eos_token }}"
    loops = "{% for n in [1] %}{% generation %}a{% endgeneration %}{% break %}{% endfor %}"
    assert read_template(uses + loops + QWEN3, (("eos_token", "."),)).end == "</think>"


def test_a_template_that_takes_only_parts():
    parts = "{% for part in messages[0].content %}{{ part.text }}{% endfor %}"
    assert read_template(parts + choice("thinking", "<think>", "</think>")).end == "</think>"


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("a\n{% if %}", "raises TemplateSyntaxError on line 2"),
        ("{{ messages.append(1) }}", "raises SecurityError"),
        ("{{ " + "(" * 5000 + " }}", "raises RecursionError"),
        ("{{ messages[0].content * 10**9 }}", "needs more than 1 GiB"),
        ("." * (MAX_CHARACTERS + 1), "is longer than 1,048,576 characters"),
        pytest.param(
            "{% for a in range(10**5) %}{% for b in range(10**5) %}{% endfor %}{% endfor %}",
            "takes more than 3 seconds",
            marks=pytest.mark.slow,
        ),
    ],
    ids=["syntax", "sandbox", "nesting", "memory", "size", "time"],
)
def test_a_template_that_cannot_be_read_says_why(text, error):
    assert error in read_template(text).error


@pytest.mark.parametrize(
    ("name", "model_type", "parser"),
    [
        ("DeepSeek-V4", "deepseek_v4", "deepseek_v4"),
        ("Magistral-Small", "mistral", "mistral"),
        ("gpt-oss-20b", "gpt_oss", "openai_gptoss"),
        ("Mistral-Small", "mistral", None),
    ],
)
def test_a_model_with_no_template(name, model_type, parser):
    assert recognition.reasoning_parser(Model(name, model_type)) == parser
