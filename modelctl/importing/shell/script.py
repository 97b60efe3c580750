"""Follow a script's statements in the order in which a shell would take them."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import partial

from tree_sitter import Node

from modelctl.errors import BadInput
from modelctl.importing.calls import Call, SourceReading, read_source
from modelctl.importing.shell.commands import ASSIGNMENT, DECLARATIONS, ShellState, holds, negated
from modelctl.importing.shell.expansion import Variables, split_words
from modelctl.importing.shell.parsing import (
    chain_of,
    command_text,
    is_simple,
    line_of,
    parse,
    text_of,
    unreadable,
)
from modelctl.importing.unknown import first_unknown, unknown

Status = bool | None
"""Whether a command succeeds. None when only running it would tell."""

_HARMLESS = ("echo", "printf", "true", ":", "wait", "disown", "shopt")
_RARELY_FAIL = ("mkdir", "touch", "sleep", "ulimit", "umask")
_SHELL_SETUP = re.compile(r"(bashrc|zshrc|profile|/mamba\.sh)$")


class _Exit(Exception):
    """The script met `exit` or `return`."""


def read_script(
    text: str,
    call: Call,
    reading: SourceReading,
    arguments: list[str] | None,
    path: str | None = None,
) -> None:
    variables = Variables(reading, {}, set(), arguments=arguments, script=path)
    Script(reading, ShellState.inside(call.written_as(text), variables)).run(text)


@dataclass
class Script:
    """Walks a script's syntax tree, and hands each program that it would run to the search."""

    reading: SourceReading
    state: ShellState
    functions: dict[str, Node] = field(default_factory=dict)

    def run(self, text: str) -> Status:
        with suppress(_Exit):
            return self._all(parse(text).named_children)
        return True

    def _all(self, nodes: Sequence[Node]) -> Status:
        statuses = [self._statement(node) for node in nodes if node.type != "comment"]
        return statuses[-1] if statuses else True

    def _statement(self, node: Node) -> Status:
        self.reading.step()
        children = node.named_children
        match node.type:
            case _ if is_simple(node):
                return self._command(node)
            case "redirected_statement":
                return self._all(node.children_by_field_name("body"))
            case "list":
                return self._chain(chain_of(node), True, node)
            case "negated_command":
                return negated(self._all(children))
            case "if_statement":
                return self._if([node, *(n for n in children if n.type.endswith("_clause"))])
            case "case_statement":
                return self._case(node, [n for n in children if n.type == "case_item"])
            case "for_statement":
                return self._for(node)
            case "while_statement" | "c_style_for_statement":
                return self._loop(node)
            case "function_definition":
                self.functions[text_of(children[0])] = node.children_by_field_name("body")[0]
                return True
            case "subshell" | "pipeline":
                outer, self.state = self.state, self.state.copy()
                with suppress(_Exit):
                    self._all(children)
                self.state = outer
                return None
            case "compound_statement" | "do_group" if not text_of(node).startswith("(("):
                return self._all(children)
            case "ERROR":
                raise unreadable(node)
        return None

    def _chain(self, links: list[tuple[str, Node]], status: Status, last: Node) -> Status:
        for index, (joiner, node) in enumerate(links):
            if status is None:
                rest = partial(self._chain, links[index:], last=last)
                return self._maybe(last, partial(rest, True), partial(rest, False))
            if status == (joiner == "&&"):
                status, last = self._guarded([node]), node
        return status

    def _if(self, clauses: list[Node]) -> Status:
        if not clauses:
            return True
        parts = [n for n in clauses[0].children if not n.type.endswith("_clause")]
        then = next((index for index, n in enumerate(parts) if n.type == "then"), 0)
        condition, body = ([n for n in half if n.is_named] for half in (parts[:then], parts[then:]))
        taken, passed = partial(self._guarded, body), partial(self._if, clauses[1:])
        status = self._all(condition)
        if status is None:
            return self._maybe(condition[-1], taken, passed)
        return taken() if status else passed()

    def _case(self, node: Node, items: list[Node]) -> Status:
        if not items:
            return True
        subject, patterns = node.named_children[0], items[0].children_by_field_name("value")
        value, *wanted = (self.state.variables.text(text_of(n)) for n in [subject, *patterns])
        taken = partial(self._guarded, items[0].named_children[len(patterns) :])
        passed = partial(self._case, node, items[1:])
        if first_unknown(value):
            return self._maybe(subject, taken, passed)
        return taken() if any(fnmatchcase(value, pattern) for pattern in wanted) else passed()

    def _for(self, node: Node) -> Status:
        variable, *values, body = node.named_children
        for item in self._expanded([text_of(n) for n in values if n.type != "comment"]):
            self.state.variables.set(text_of(variable), item)
            self._statement(body)
        return None

    def _loop(self, node: Node) -> Status:
        """Follow a loop. How often it goes round is not known, so neither is what it sets."""
        *condition, body = node.named_children
        keyword = node.children[0].type
        if keyword != "for" and self._all(condition) == (keyword == "until"):
            return True
        return self._maybe(node, partial(self._statement, body), lambda: True)

    def _function(self, body: Node, arguments: list[str]) -> None:
        outer = self.state.variables.copy()
        self.state.variables.arguments, self.state.variables.local = arguments, set()
        self._guarded([body])
        self.state.variables.leave_function(outer)

    def _guarded(self, nodes: list[Node]) -> Status:
        """Follow a branch and go on past its exit, which may only be a check of another machine."""
        with suppress(_Exit):
            return self._all(nodes)
        return True

    def _maybe(self, cause: Node, one: Callable[[], Status], other: Callable[[], Status]) -> Status:
        before, statuses = self.state.copy(), set()
        with suppress(_Exit):
            statuses.add(one())
        after, self.state = self.state, before
        statuses.add(other())
        # Only the program's name is quoted, since its arguments may hold a key.
        shown = text_of(cause) if cause.type == "test_command" else text_of(cause).split()[0]
        reason = f"it depends on `{shown}`, on line {line_of(cause)}, which would have to be run"
        self.state.merge(after, unknown(reason))
        return statuses.pop() if len(statuses) == 1 else None

    def _command(self, node: Node) -> Status:
        words, state = split_words(command_text(node)), self.state
        if words[:1] == ["[["]:
            return holds(list(map(state.variables.text, words[1:-1])), state.place, patterns=True)
        if words and words[0] in DECLARATIONS:
            state.declare(words[0], words[1:])
            return True
        count = next((i for i, word in enumerate(words) if not ASSIGNMENT.fullmatch(word)), None)
        arguments = [] if count is None else self._expanded(words[count:])
        own = state.copy() if arguments else state
        assigned = [own.assign(word) for word in words[:count]]
        if not arguments or state.run_builtin(arguments):
            return True
        own.variables.exported |= set(assigned)
        redirected = ["its redirections"] * (command_text(node) != text_of(node))
        return self._program(own.call(arguments).without(*redirected), line_of(node))

    def _program(self, call: Call, line: int) -> Status:
        match list(call.words):
            case [name, *arguments] if name in self.functions:
                self._function(self.functions[name], arguments)
            case ["exit" | "return", *_]:
                raise _Exit
            case ["[", *words, "]"] | ["test", *words]:
                return holds(words, call)
            case ["source" | ".", file, *_]:
                return self._source(call, file)
            case ["read" | "mapfile" | "readarray", *names] | ["printf", "-v", *names]:
                for name in filter(str.isidentifier, names):
                    self.state.variables.set(name, unknown(f"line {line} reads ${name} as it runs"))
            case ["getopts", _, _] if not self.state.variables.arguments:
                return False
            case ["eval", *words] if not first_unknown(*words):
                return self.run(" ".join(words))
            case [name, *_] if name in _HARMLESS or name == "false":
                return name != "false"
            case [name, *_] if re.match("--?[A-Za-z]", name):
                raise BadInput(
                    f"Line {line} begins with a flag, and the shell would run it as a command.",
                    "The line above must end in \\, with no space or comment after it.",
                )
            case _ if not self.reading.follow(call):
                self.reading.pass_over(call, line)
        return True if call.program in _RARELY_FAIL else None

    def _source(self, call: Call, file: str) -> Status:
        mark = first_unknown(file)
        path = None if mark else call.host_path(file)
        if _SHELL_SETUP.search(file):
            self.reading.left_out.append(f"the shell's own set-up, {file.rpartition('/')[2]}")
        elif path and path.is_file():
            return self.run(read_source(path))
        else:
            self.state.variables.hidden = mark or unknown(f"it reads {file}, which is not here")
        return True

    def _expanded(self, words: list[str]) -> list[str]:
        return [field for word in words for field in self.state.variables.fields(word)]
