"""The interactive chat: its prompt, its history and its commands."""

import os
import re
import sys
import termios
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from prompt_toolkit import PromptSession
from prompt_toolkit.completion import NestedCompleter
from prompt_toolkit.history import FileHistory
from prompt_toolkit.key_binding import KeyBindings
from prompt_toolkit.shortcuts import CompleteStyle
from rich.text import Text

from modelctl import paths
from modelctl.budget.policy import EFFORTS
from modelctl.cli import chat_view, output, reaching
from modelctl.errors import BadInput, ModelctlError
from modelctl.files import private_dir
from modelctl.records.endings import Ending
from modelctl.servers.responses.conversation import Conversation, TooLong
from modelctl.wording import counted, did_you_mean

_COMMAND = re.compile(r"(/[a-z?]+)(?:\s+(.*))?", re.DOTALL)
_LEAVE = ("/bye", "/exit", "/quit")
_DEFAULT = "default"
_KEYS = "Alt-Enter begins a new line, Ctrl-R searches what you typed, and Ctrl-C stops an answer."


class SlashCommand(NamedTuple):
    run: Callable[[str], None]
    argument: str
    meaning: str


class ChatSession:
    def __init__(self, conversation: Conversation) -> None:
        self._conversation, self._console = conversation, output.console()
        self._question: str | None = None
        self._was_answered = False
        self._commands = {
            "/effort": SlashCommand(self._effort, "LEVEL", f"Think: {', '.join(EFFORTS)}."),
            "/budget": SlashCommand(self._budget, "TOKENS", "Limit the thinking."),
            "/max": SlashCommand(self._max, "TOKENS", "Limit the thinking and answer together."),
            "/system": SlashCommand(self._system, "TEXT", "Set the system prompt."),
            "/retry": SlashCommand(self._retry, "", "Ask the last question again."),
            "/trim": SlashCommand(self._trim, "", "Forget the older half of the conversation."),
            "/clear": SlashCommand(self._clear, "", "Forget all of it."),
            "/save": SlashCommand(self._save, "FILE", "Write it to a new file, as Markdown."),
            "/help": SlashCommand(self._help, "", "Show this."),
        }

    def run(self) -> None:
        prompt = self._prompt()
        title = Text.assemble("Chatting with ", (self._conversation.name, "bold"), ". ")
        self._console.print(title + Text("/help lists the commands, and Ctrl-D leaves.\n", "dim"))
        while True:
            try:
                line = prompt.prompt().strip()
                if line in _LEAVE:
                    return
                if line:
                    self._take(line)
            except EOFError:
                return
            except KeyboardInterrupt:
                self._say("Ctrl-D or /bye leaves.")
            except ModelctlError as error:
                hint = self._making_room() if isinstance(error, TooLong) else error.hint
                shown = ModelctlError(chat_view.harmless(error.message), hint)
                output.report_error(shown, as_json=False)
            self._console.print()

    def _prompt(self) -> PromptSession[str]:
        keys = KeyBindings()
        keys.add("escape", "enter")(lambda event: event.current_buffer.newline())
        words = dict.fromkeys([*self._commands, _LEAVE[0]]) | {"/effort": {*EFFORTS, _DEFAULT}}
        return PromptSession(
            [("bold ansicyan", ">>> ")],
            prompt_continuation="... ",
            history=FileHistory(_history_file()),
            key_bindings=keys,
            completer=NestedCompleter.from_nested_dict(words),
            complete_style=CompleteStyle.READLINE_LIKE,
            complete_while_typing=False,
        )

    def _take(self, line: str) -> None:
        if not (typed := _COMMAND.fullmatch(line)):  # A question may begin with a path.
            self._ask(line)
        elif command := self._commands.get("/help" if typed[1] == "/?" else typed[1]):
            command.run(typed[2] or "")
        else:
            hint = did_you_mean(typed[1], self._commands) or "/help lists them."
            raise BadInput(f"There is no command {typed[1]}.", hint)

    def _ask(self, question: str) -> None:
        conversation, before = self._conversation, len(self._conversation.turns)
        view = chat_view.LiveAnswer(self._console, conversation.budget_in_force())
        self._console.print()
        try:
            with _without_echo(), view.showing():
                answer = conversation.ask(question, view.add, counting=True)
        except KeyboardInterrupt:
            self._console.print(Text("Stopped.", "yellow"))
            return
        finally:
            self._question, self._was_answered = question, len(conversation.turns) > before
        fixes = {Ending.CONTEXT_LIMIT: self._making_room()}
        if conversation.max_tokens:
            fixes[Ending.MAX_TOKENS] = f"Raise it with /max TOKENS or /max {_DEFAULT}, then /retry."
        for line in (chat_view.figures(answer), *chat_view.faults(answer, fixes)):
            chat_view.show(self._console, line)

    def _making_room(self) -> str:
        longer = reaching.way_to_lengthen(self._conversation.name)
        if len(self._conversation.turns) <= self._was_answered:
            return f"Ask for less, or give it a longer context: {longer}"
        return (
            "/trim forgets the older half of the conversation, and /clear all of it. Then /retry.\n"
            f"For a longer context: {longer}"
        )

    def _effort(self, level: str) -> None:
        if level not in (*EFFORTS, _DEFAULT, ""):
            raise BadInput(f"The effort must be {', '.join(EFFORTS)} or {_DEFAULT}.")
        if level:
            self._conversation.effort = None if level == _DEFAULT else level
            self._conversation.budget = None  # which would win over it
        self._say_thinking()

    def _budget(self, tokens: str) -> None:
        if tokens:
            self._conversation.budget = _tokens(tokens, least=0)
        self._say_thinking()

    def _say_thinking(self) -> None:
        effort, budget = self._conversation.effort or _DEFAULT, self._conversation.budget_in_force()
        if budget is None or budget < 0:
            limit = "This server sets no budget for that, and /budget TOKENS sets one."
        else:
            limit = f"It may think for {counted(budget, 'token')}."
        self._say(f"Effort: {effort}. {limit}")

    def _max(self, tokens: str) -> None:
        if tokens:
            self._conversation.max_tokens = _tokens(tokens, least=1)
        limit = self._conversation.max_tokens
        self._say(f"Limit on output: {counted(limit, 'token') if limit else 'the default'}.")

    def _system(self, text: str) -> None:
        if text:
            self._conversation.system = None if text == _DEFAULT else text
        self._say(f"System prompt: {self._conversation.system or 'the default'}")

    def _retry(self, _: str) -> None:
        if self._question is None:
            raise BadInput("Nothing has been asked yet.")
        if self._was_answered:
            del self._conversation.turns[-1:]
        self._ask(self._question)

    def _trim(self, _: str) -> None:
        forgotten, left = self._conversation.trim(), len(self._conversation.turns)
        self._say(f"Forgot {counted(forgotten, 'turn')}, and kept {left:,}.")

    def _clear(self, _: str) -> None:
        self._conversation.turns.clear()
        self._say("Forgot the conversation.")

    def _save(self, name: str) -> None:
        if not name:
            raise BadInput("Name a file, as in: /save chat.md")
        model, turns = self._conversation.name, self._conversation.turns
        parts = [f"## You\n\n{turn.question}\n\n## {model}\n\n{turn.answer}\n" for turn in turns]
        try:
            with Path(os.path.expanduser(name)).open("x", encoding="utf-8") as file:  # noqa: PTH111
                file.write(chat_view.harmless("\n".join(parts)))
        except OSError as error:
            raise BadInput(f"Cannot write {name}: {error.strerror}.") from None
        self._say(f"Wrote {counted(len(turns), 'turn')} to {name}.")

    def _help(self, _: str) -> None:
        rows = {f"{name} {each.argument}": each.meaning for name, each in self._commands.items()}
        for usage, meaning in (rows | {_LEAVE[0]: "Leave."}).items():
            self._console.print(Text.assemble((f"  {usage:16}", "cyan"), meaning))
        self._say(f"The value `{_DEFAULT}` undoes a setting.\n{_KEYS}")

    def _say(self, message: str) -> None:
        self._console.print(Text(message, "dim"))


def _tokens(word: str, *, least: int) -> int | None:
    if word == _DEFAULT:
        return None
    if not re.fullmatch(r"[0-9]{1,9}", digits := word.replace(",", "")) or int(digits) < least:
        raise BadInput(f"Give a number of tokens from {least}, or {_DEFAULT}.")
    return int(digits)


def _history_file() -> Path:
    file = private_dir(paths.state_home() / "modelctl" / "chat") / "history"
    file.touch(mode=0o600)
    return file


@contextmanager
def _without_echo() -> Iterator[None]:
    """Keep what is typed ahead for the next prompt. Echoed now, it would garble the answer."""
    before, quiet = termios.tcgetattr(sys.stdin), termios.tcgetattr(sys.stdin)
    quiet[3] &= ~termios.ECHO
    termios.tcsetattr(sys.stdin, termios.TCSANOW, quiet)
    try:
        yield
    finally:
        termios.tcsetattr(sys.stdin, termios.TCSANOW, before)
