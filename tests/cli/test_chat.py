"""`chat`: the line that it reads, the single answer, and the session in a terminal."""

import io
import itertools
import sys

import pytest
from prompt_toolkit.application import create_app_session
from prompt_toolkit.input import create_pipe_input
from prompt_toolkit.output import DummyOutput
from rich.console import Console

from modelctl import paths
from modelctl.cli import chat, chat_session, start
from modelctl.cli.chat_view import LiveAnswer
from modelctl.client import PROBE_HEADER
from modelctl.errors import NotReady
from modelctl.servers.definition import store
from modelctl.servers.definition.server import Server
from modelctl.servers.live import record
from modelctl.servers.responses.conversation import Conversation, Delta
from tests.cli.chat_server import served
from tests.cli.stand_in import MODEL

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def pipe(monkeypatch):
    def pipe(data):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))

    pipe(b"")
    return pipe


@pytest.fixture
def model():
    with served() as model:
        yield model


def conversation():
    return Conversation("one", record.read("one").client, MODEL)


@pytest.mark.parametrize(
    ("line", "rest", "prompt"),
    [
        ("a/b|Why not?|--max-model-len|99", "a/b|--max-model-len|99", "Why not?"),
        ("a/b|--max-model-len|99|hi", "a/b|--max-model-len|99", "hi"),
        ("--enforce-eager|a/b|hi", "a/b|--enforce-eager", "hi"),
        ("a/b|--max-model-len|99", "a/b|--max-model-len|99", None),
        ("qwen|- a list", "qwen", "- a list"),
        ("What is 1/2?", "", "What is 1/2?"),
        ("qwen", "qwen", None),
    ],
)
def test_the_prompt_is_told_from_the_model_and_its_flags(line, rest, prompt):
    words, _, found = chat._split(line.split("|"), None)
    assert ("|".join(words), found) == (rest, prompt)


@pytest.mark.parametrize("target", [[], ["one"], [MODEL]])
def test_the_answer_is_alone_on_stdout_and_the_server_is_left_as_it_is(cli, model, target):
    files = store.snapshot("one")
    result = cli("chat", *target, "The capital?", exit=0)
    assert result.stdout == "Paris.\n"
    assert "tokens/s" in result.stderr and "modelctl stop one" in result.stderr
    assert PROBE_HEADER not in model.headers
    assert store.names() == ["one"] and store.snapshot("one") == files


def test_a_stopped_server_of_the_model_is_started_and_not_defined_anew(cli, monkeypatch):
    def start_server(request, *_, **options):
        print("The plan")
        raise NotReady(f"{request.name} {sorted(request.edits.scalars)} {options['yes']}")

    store.save(Server("mine", "a/b", profile="action"))
    monkeypatch.setattr(start, "start_server", start_server)
    result = cli("chat", "a/b", "hi", "--emulate", "--yes", exit=3)
    assert "mine ['emulate', 'runtime'] True" in result.stderr and not result.stdout


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_pipe_comes_before_the_prompt(cli, model, pipe, encoding):
    pipe("café\n".encode(encoding))
    cli("chat", "one", "Translate.", "--system", "Be brief.", "--effort", "low", exit=0)
    assert [each["content"] for each in model.asked[0]["messages"]] == [
        "Be brief.",
        "café\n\nTranslate.",
    ]
    assert model.asked[0]["reasoning_effort"] == "low"


@pytest.mark.parametrize("line", [["one"], ["two"], ["one", "a", "b"], ["a b", "--effort", "x"]])
def test_bad_input_asks_nothing(cli, model, line):
    cli("chat", *line, exit=2)
    assert not model.asked


@pytest.mark.parametrize(
    ("finish", "tokens", "said"),
    [
        ("length", (10, 3), "CUT by the limit on output"),
        ("length", (40958, 2), "CUT by the context"),
        (None, None, "breaks off"),
    ],
)
def test_a_cut_answer_names_its_limit_and_exits_7(cli, model, finish, tokens, said):
    model.finish, model.tokens = finish, tokens
    result = cli("chat", "one", "hi", "--max-tokens", 3, exit=7)
    assert result.stdout == "Paris.\n" and said in result.stderr


def test_a_models_text_cannot_command_the_terminal(cli, model):
    model.deltas = [{"content": "[red]a\x1b"}, {"content": "[2J\x9b\r\u2028b"}]
    assert cli("chat", "one", "hi", exit=0).stdout == "[red]a␛[2J\ufffd\u2028b\n"


def test_an_interrupt_hangs_up_and_keeps_what_was_said(model):
    def interrupt(_):
        raise KeyboardInterrupt

    model.deltas, talk = itertools.repeat({"content": "on"}), conversation()
    with pytest.raises(KeyboardInterrupt):
        talk.ask("hi", interrupt)
    assert model.hung_up.wait(30) and talk.turns == [("hi", "on")]


def rendered(pieces):
    console = Console(file=io.StringIO(), width=60, height=8)
    view = LiveAnswer(console, None)
    with view.showing():
        for piece in pieces:
            view.add(Delta("", piece, None))
    return console.file.getvalue()


def test_markdown_is_shown_whole_and_once_however_it_arrives():
    code = "".join(f"line_{n}\n\n" for n in range(20))
    text = f"# Title\n\n<b>[red]x\x1b[2J **bold**\n\n1. one\n\n2. two\n\n```\n{code}```\nEnd"
    shown = rendered(text)
    assert shown == rendered([text])
    assert "<b>[red]x␛[2J bold" in shown and "2 two" in shown and shown.count("line_") == 20


def session(monkeypatch, talk, *lines):
    monkeypatch.setattr(chat_session, "_without_echo", io.StringIO)
    with create_pipe_input() as keys, create_app_session(keys, DummyOutput()):
        keys.send_text("\r".join([*lines, "/bye\r"]))
        chat_session.ChatSession(talk).run()


def test_commands_change_what_is_asked(model, monkeypatch, capsys):
    lines = ["a", "/effort none", "b", "/budget 9", "/retry", "/trim", "c", "/clear", "/efort", "d"]
    session(monkeypatch, conversation(), *lines)
    asked = [[m["content"] for m in each["messages"][::2]] for each in model.asked]
    assert asked == [["a"], ["a", "b"], ["a", "b"], ["b", "c"], ["d"]]
    assert model.asked[1]["reasoning_effort"] == "none"
    assert model.asked[2]["thinking_token_budget"] == 9
    assert "Did you mean /effort?" in capsys.readouterr().err
    history = paths.state_home() / "modelctl/chat/history"
    assert "/retry" in history.read_text() and history.stat().st_mode & 0o077 == 0


def test_a_conversation_that_outgrows_the_context_has_a_way_on(model, monkeypatch, capsys):
    talk = conversation()
    talk.ask("a", print)
    model.refusal = "This model's maximum context length is 40960 tokens."
    session(monkeypatch, talk, "b", "/trim", "/retry")
    assert "/trim forgets" in capsys.readouterr().err
    assert model.asked[-1]["messages"] == [{"role": "user", "content": "b"}]
