"""The `chat` verb: which server and prompt a line names, and the answer to a single prompt."""

import codecs
import os
import re
import sys
from contextlib import ExitStack, suppress
from itertools import takewhile
from pathlib import Path
from typing import Annotated

import typer

from modelctl.budget.policy import EFFORTS
from modelctl.cli import chat_view, options, output, reaching, server_line
from modelctl.cli.names import server_named
from modelctl.cli.settings import ServerOptions, with_settings
from modelctl.errors import BadInput, Exit, ModelctlError
from modelctl.records.endings import Ending
from modelctl.runtimes import RUNTIMES, runtime_named
from modelctl.servers.definition import store
from modelctl.servers.definition.server import NAME, name_for
from modelctl.servers.live.status import Status, observe
from modelctl.servers.responses.conversation import Conversation, Delta
from modelctl.wording import size

MAX_PIPED_BYTES = 16 * 2**20
_FLAG = re.compile(r"--?[A-Za-z][\w.+-]*(=|$)")


@with_settings
def command(
    words: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[MODEL|NAME] [PROMPT] [FLAGS]...",
            help="A model or a server, unless there is only one. Flags are those of `vllm serve`.",
        ),
    ] = None,
    *,
    effort: Annotated[
        str | None,
        typer.Option("--effort", metavar="EFFORT", help="How hard to think: none to max."),
    ] = None,
    system: Annotated[str | None, typer.Option(metavar="TEXT", help="The system prompt.")] = None,
    max_tokens: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Limit the thinking and answer together.")
    ] = None,
    name: server_line.Name = None,
    settings: ServerOptions,
    new_api_key: options.NewApiKey = False,
    runtime: server_line.RuntimeName = None,
    force: options.ForceStart = False,
    yes: options.Yes = False,
) -> Exit:
    """Talk to a model, starting it first if no server has it running.

    With a PROMPT, a pipe or both, it prints the answer alone, and exits with 7 if that was cut.
    The server is left running.
    """
    if effort not in (None, *EFFORTS):
        raise BadInput(f"--effort must be one of {', '.join(EFFORTS)}.", code="usage")
    words, target, prompt = _split(words or [], runtime)
    question = _question(prompt)
    if not (target or name or words or store.names()) and store.remote_names():
        words = [target := reaching.default_server()]
    if reaching.is_elsewhere(far := target or name):
        assert far
        if words[1:] or settings != ServerOptions() or (target and name):
            raise BadInput(f"{far} is not a server that this command starts, so it takes no flags.")
        client, model = reaching.elsewhere(far)
        return _talk(Conversation(far, client, model, system, effort, None, max_tokens), question)
    if target and not name and (serving := _server_for(target)):
        words[words.index(target)] = serving
    elif target and name in store.names() and _serves(observe(name), target):
        words.remove(target)
    elif not (target or name or store.names()):
        raise BadInput("There are no servers, so name a model.", "modelctl chat Qwen/Qwen3-8B")
    elif not (target or name or words):
        words = [reaching.default_server()]
    request = server_line.request_from("chat", words, name, runtime, settings)
    yes = yes or bool(settings.vllm)
    try:
        launch = reaching.made_ready(request, yes=yes, force=force, new_key=new_api_key)
        client, model = reaching.through_router(launch.name) or reaching.directly(launch)
        conversation = Conversation(launch.name, client, model, system, effort, None, max_tokens)
        return _talk(conversation, question)
    finally:
        with suppress(ModelctlError):
            reaching.say_what_runs(request.name)


def _talk(conversation: Conversation, question: str | None) -> Exit:
    if question:
        return _answer_once(conversation, question)
    from modelctl.cli.chat_session import ChatSession

    ChatSession(conversation).run()
    return Exit.DONE


def _split(words: list[str], runtime: str | None) -> tuple[list[str], str | None, str | None]:
    """Return the line without its prompt, the model or server that it names, and the prompt."""
    leading = list(takewhile(lambda word: not _FLAG.match(word), words))
    flags = words[len(leading) :]
    given = leading + _after_the_flags(flags, runtime)
    if len(given) > 2:
        hint = 'Put the prompt in quotes: modelctl chat NAME "Is 1001 prime?"'
        raise BadInput(f"{len(given)} words belong to no flag.", hint, code="usage")
    prompt = given.pop() if len(given) == 2 or (given and _is_prompt(given[0])) else None
    return [*given, *flags], next(iter(given), None), prompt


def _after_the_flags(flags: list[str], runtime: str | None) -> list[str]:
    """Take out of `flags` the words that are no flag's value."""
    parser = runtime_named(runtime if runtime in RUNTIMES else RUNTIMES[0])
    for last in ([], flags[-1:]):  # The runtime reads one such word, and here there may be two.
        with suppress(BadInput):
            kept = flags[: len(flags) - len(last)]
            stray = parser.read_line(kept, parser.tested_flags).model
            if stray and "--model" not in kept and stray in kept:
                del kept[max(at for at, word in enumerate(kept) if word == stray)]
                flags[:] = kept
                return [stray, *last]
            break
    return []


def _is_prompt(word: str) -> bool:
    """Whether a lone word can only be a prompt. A mistyped server's name must not become one."""
    is_path_or_id = "/" in word and not re.search(r"[\s?]", word)
    return not (NAME.fullmatch(word) or is_path_or_id or (word and os.path.isdir(word)))  # noqa: PTH112


def _server_for(model: str) -> str | None:
    """Find a server that has this model: one that runs, or else the one that is named after it."""
    names = store.names()
    if model in names:
        return model
    found = []
    for name in names:
        with suppress(ModelctlError):  # Another server's broken file is no obstacle.
            if _serves(status := observe(name), model) and status.rank is None:
                found.append((not status.active, name != name_for(model), name))
    if not found and names and "/" not in model and not Path(model).exists():
        server_named(model, "chat NAME")
    return min(found)[-1] if found else None


def _serves(status: Status, model: str) -> bool:
    server = status.server if status.active and status.server else store.load(status.name)
    if not os.path.exists(model):  # noqa: PTH110
        return server.model.lower() == model.lower()  # as the Hub compares them
    return (server.working_directory / server.expanded_model).resolve() == Path(model).resolve()


def _question(prompt: str | None) -> str | None:
    """Join what is piped in and the prompt. None means that there is someone to talk to."""
    is_piped = sys.stdin is not None and not sys.stdin.isatty()
    if prompt is None and sys.stdin and not is_piped and sys.stdout.isatty():
        return None
    parts = [_piped() if is_piped else "", os.fsencode(prompt or "").decode(errors="replace")]
    if question := "\n\n".join(part.strip("\r\n") for part in parts if part.strip()):
        return question
    hint = "Give a prompt, pipe one in, or run it in a terminal."
    raise BadInput("There is nothing to ask.", hint, code="usage")


def _piped() -> str:
    data = sys.stdin.buffer.read(MAX_PIPED_BYTES + 1)
    if len(data) > MAX_PIPED_BYTES:
        raise BadInput(f"What is piped in is over {size(MAX_PIPED_BYTES)}, the limit for a prompt.")
    is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        return data.decode("utf-16" if is_utf16 else "utf-8-sig")
    except UnicodeDecodeError:
        raise BadInput("What is piped in is not UTF-8 text.", "Convert it with iconv.") from None


def _answer_once(conversation: Conversation, question: str) -> Exit:
    plain = chat_view.PlainAnswer()
    try:
        with ExitStack() as waiting:
            progress = waiting.enter_context(output.progress())
            progress("Waiting")

            def show(delta: Delta) -> None:
                if delta.answer:
                    waiting.close()
                    plain.add(delta)
                elif delta.thinking:
                    progress("Thinking")

            answer = conversation.ask(question, show)
    except ModelctlError as error:
        error.message = chat_view.harmless(error.message)
        raise
    finally:
        plain.end()
    longer = reaching.way_to_lengthen(conversation.name)
    fixes = {Ending.CONTEXT_LIMIT: f"Ask for less, or give it a longer context: {longer}"}
    if conversation.max_tokens:
        fixes[Ending.MAX_TOKENS] = "Raise --max-tokens, or leave it out."
    for line in (chat_view.figures(answer), *chat_view.faults(answer, fixes)):
        chat_view.show(output.console(stderr=True), line)
    return Exit.DONE if answer.is_whole else Exit.PROBLEM_FOUND
