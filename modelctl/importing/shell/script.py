"""Follow a script's statements in the order in which a shell would take them.

Where a test cannot be answered, both branches are followed, and whatever they leave different
becomes unknown.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import partial
from typing import NamedTuple

from tree_sitter import Node

from modelctl.importing.calls import Call, SourceReading
from modelctl.importing.shell.commands import CommandRunner, Jump
from modelctl.importing.shell.conditions import Status, calculated, negated
from modelctl.importing.shell.parsing import (
    Command,
    Pipeline,
    Word,
    chain_of,
    decoded,
    is_simple,
    line_of,
    parts_of,
    redirection_of,
    shape_of,
    text_of,
    unreadable,
    words_of,
)
from modelctl.importing.shell.state import KEYBOARD, ShellState, marked
from modelctl.importing.unknown import as_tested, first_unknown, unknown

Action = Callable[[], Status]

_LOOP_STEPS = 2_000
"""A loop that has taken so many is no longer followed round by round."""

_WRITES = (">", "1>", ">|", "&>", ">&", "1>&", ">>", "1>>", "&>>")


class _Departed(NamedTuple):
    """A branch that may have jumped, and waits for the others where it would land."""

    keyword: str
    state: ShellState
    doubt: str


def read_script(
    text: str, call: Call, reading: SourceReading, arguments: list[str] | None, name: str
) -> None:
    """Search a script, whose $0 is `name`."""
    script = Script(reading, ShellState.inside(call.written_as(text), arguments), name)
    script.state.preset(BASH_SOURCE=name)
    script.until(Jump.KEYWORDS, partial(script.run, text))


@dataclass
class Script(CommandRunner):
    """Walks a script's syntax tree, and hands each program that it would run to the search."""

    departed: list[_Departed] = field(default_factory=list)

    def statements(self, nodes: Sequence[Node]) -> Status:
        status: Status = True
        for node in (node for node in nodes if node.is_named and node.type != "comment"):
            follow = partial(self._chain, chain_of(node), True)
            if node.next_sibling and node.next_sibling.type == "&":
                self._apart(follow)
                status = True
            else:
                status = follow()
        return status

    def until(self, keywords: Sequence[str], action: Action) -> Status:
        earlier, self.departed = self.departed, []
        try:
            status = action()
        except Jump as jump:
            status = jump.status
            if jump.keyword not in keywords:
                if not (landed := [each for each in self.departed if each.keyword in keywords]):
                    raise
                self.state = landed[0].state  # The run that matters is one that went on.
        finally:
            ours, self.departed = self.departed, earlier
            earlier += [each for each in ours if each.keyword not in keywords]
        for each in (each for each in ours if each.keyword in keywords):
            self.state.merge(each.state, status := each.doubt)
        return status

    def output_of(self, substitution: Node) -> str:
        outer, self.substitution = self.substitution, text_of(substitution)
        self.status, output = self._apart(partial(self.statements, substitution.named_children))
        self.substitution = outer
        return output

    def _apart(self, action: Action, given: str | None = None) -> tuple[Status, str]:
        """Follow commands in a subshell, and give their status and output."""
        outer = self.state
        self.state = replace(outer.copy(), input=outer.input if given is None else given, output="")
        status = self.until(Jump.KEYWORDS, action)
        output, self.state = self.state.output, outer
        return status, output

    def _choose(self, test: Status, taken: Action, passed: Action) -> Status:
        """Follow the branch that a test chooses, or both if its answer is not known."""
        if isinstance(test, bool):
            return taken() if test else passed()
        start, outer, doubt, ends, jumps = self.state, self.doubt, test, [], []
        for action in (taken, passed):
            self.state, self.doubt, self.exit_is_final = start.copy(), doubt, True
            try:
                ends.append((action(), self.state))
            except Jump as jump:
                jumps.append(jump)
                self.departed.append(_Departed(jump.keyword, self.state, doubt))
        self.doubt = outer
        if not ends:
            raise jumps[-1]
        (status, self.state), (other_status, other_state) = ends[0], ends[-1]
        self.state.merge(other_state, doubt)
        return status if status == other_status else doubt

    def _chain(self, chain: list[Pipeline], status: Status) -> Status:
        for index, link in enumerate(chain):
            if isinstance(status, str):
                rest = partial(self._chain, chain[index:])
                return self._choose(status, partial(rest, True), partial(rest, False))
            if status == (link.joiner == "&&"):
                status = self._pipeline(link.commands)
                self.status = status = negated(status) if link.negated else status
        return status

    def _pipeline(self, commands: list[Command]) -> Status:
        if len(commands) == 1:
            return self._command(commands[0])
        status: Status = True
        text = self.state.input
        for command in commands:
            status, text = self._apart(partial(self._command, command), text)
        self.state.print(text)
        return status

    def _command(self, command: Command) -> Status:
        self.reading.step()
        node = command.node
        with self._redirected(command.redirections) as later_words:
            if is_simple(node):
                words = [*words_of(parts_of(node)), *later_words]
                return self.simple(words, node, redirected=bool(command.redirections))
            return self._compound(node)

    @contextmanager
    def _redirected(self, redirections: list[Node]) -> Iterator[list[Word]]:
        """Give a command its input and keep its output. Yields the arguments among them."""
        words, target, reads = [], None, False
        outer_input, outer_output = self.state.input, self.state.output
        for node in redirections:
            operator, operand, later = redirection_of(node)
            words += later
            if operator in _WRITES:
                target, self.state.output = (self.text(operand), ">>" in operator), ""
            elif operator in ("<", "<<", "<<-", "<<<"):
                self.state.input, reads = self._input(node, operator, operand), True
        try:
            yield words
        finally:
            if target:
                self.write(*target, self.state.output)
                self.state.output = outer_output
            self.state.input = outer_input if reads else self.state.input

    def _input(self, node: Node, operator: str, operand: Word) -> str:
        if operator in ("<", "<<<"):
            return self.content(operand) if operator == "<" else f"{self.text(operand)}\n"
        found = {child.type: child for child in node.children}
        if (body := found.get("heredoc_body")) is None:
            return ""
        if {*(found["heredoc_start"].text or b"")} & {*b"'\"\\"}:
            text = decoded(body.text)
        else:  # As between double quotes, but for \".
            parts = [each for p in parts_of(body) for each in (["\\", '"'] if p == '\\"' else [p])]
            text = self.text(parts, quoted=True)
        lines = (" " * body.start_point[1] * (operator == "<<") + text).splitlines(keepends=True)
        return "".join(line.lstrip("\t") if operator == "<<-" else line for line in lines)

    def _compound(self, node: Node) -> Status:
        children, body = node.children, node.children_by_field_name("body")
        match node.type:
            case "if_statement":
                return self._if([node, *(n for n in children if n.type.endswith("_clause"))])
            case "case_statement":
                subject = as_tested(self.text(parts_of(children[1])))
                return self._case(subject, [n for n in children if n.type == "case_item"])
            case "for_statement":
                return self._for(node, body)
            case "while_statement":
                condition = partial(self.statements, children[1:-1])
                is_until = children[0].type == "until"
                return self._loop(node, (lambda: negated(condition())) if is_until else condition)
            case "c_style_for_statement":
                closing = next(child for child in children if child.type == "))")
                first, test, step = self.text(parts_of(node, children[1], closing)).split(";", 2)
                calculated(first, self.state)
                return self._loop(node, partial(self._nonzero, test.strip() or "1"), step)
            case "compound_statement" if children[0].type == "((":
                return self._nonzero(self.text(parts_of(node, children[0], children[-1])))
            case "compound_statement" | "do_group":
                return self.statements(children)
            case "subshell":
                status, output = self._apart(partial(self.statements, children))
                self.state.print(output)
                return status
            case "function_definition":
                name = text_of(node.named_children[0])
                self.functions[name] = body, self.state.get("BASH_SOURCE")
                return True
            case "file_redirect":  # as in $(<file)
                self.state.print(self.state.input if self.substitution else "")
                return True
        raise unreadable(node)

    def _nonzero(self, expression: str) -> Status:
        return first_unknown(number := calculated(expression, self.state)) or number != "0"

    def _if(self, clauses: list[Node]) -> Status:
        if not clauses:
            return True
        parts = [n for n in clauses[0].children if not n.type.endswith("_clause")]
        then = next((index for index, n in enumerate(parts) if n.type == "then"), 0)
        taken, passed = partial(self.statements, parts[then:]), partial(self._if, clauses[1:])
        return self._choose(self.statements(parts[:then]), taken, passed)

    def _case(self, subject: str, items: list[Node]) -> Status:
        if not items:
            return True
        item, self.exit_is_final = items[0], True
        patterns = [self.pattern(parts_of(n)) for n in item.children_by_field_name("value")]
        fits = any(fnmatchcase(subject, pattern) for pattern in patterns)
        matches = "*" in patterns or first_unknown(subject, *patterns) or fits
        if matches and item.child_by_field_name("fallthrough"):
            raise unreadable(item)
        taken = partial(self.statements, item.named_children[len(patterns) :])
        return self._choose(matches, taken, partial(self._case, subject, items[1:]))

    def _for(self, node: Node, body: list[Node]) -> Status:
        name, keyword = text_of(node.children[1]), node.children[2]
        items = list(self.state.arguments or [])
        if node.children[0].type == "select":
            items = [KEYBOARD]
        elif keyword.type == "in":
            listed = parts_of(node, keyword, body[0])
            items = self.fields(*words_of(listed[: (shape_of(listed) + ";").index(";")]))

        def has_next() -> Status:
            if not items:
                return False
            mark = first_unknown(items[0])  # It may stand for any number of them.
            self.state.put(name, mark or items.pop(0))
            return mark or True

        return self._loop(node, has_next, variable=name)

    def _loop(self, node: Node, condition: Action, step: str = "", variable: str = "") -> Status:
        def one_round() -> Status:
            self.until(["continue"], partial(self.statements, node.children_by_field_name("body")))
            calculated(step, self.state)
            return condition()

        def rounds() -> Status:
            start, status = self.reading.steps, condition()
            while status is True and self.reading.steps - start < _LOOP_STEPS:
                status = one_round()
            if status is True:
                status = unknown(f"it depends on how often the loop on line {line_of(node)} runs")
            before = None
            while isinstance(status, str) and before != self.state:
                self.state.values |= {variable: marked(status)} if variable else {}
                before = self.state.copy()
                self._choose(status, one_round, lambda: True)
            return status or True

        return self.until(["break"], rounds)
