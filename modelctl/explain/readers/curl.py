"""Read what `curl -i` prints, by turning each HTTP response into the line or lines of its body."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass

# It may follow the previous body on the same line, since few bodies end in a newline.
STATUS = re.compile(r"HTTP/\d(?:\.\d)? ([1-5]\d\d)\b([^\"\n]*)$")
HEADER = re.compile(r"(?!data:|event:)[\w-]+:")
KEPT_OF_A_FAILURE = 2**16

Line = tuple[int, str | None]
"""Its number and its text, which is None if it is too long."""


@dataclass
class _Response:
    line: int
    status: int
    reason: str
    in_headers: bool = True
    body: str = ""

    def stand_in(self, *, is_last: bool) -> Iterator[Line]:
        """A batch line for a failure, whose body need not be JSON, or for a missing body."""
        is_interim = self.status // 100 in (1, 3) or "established" in self.reason.lower()
        if (is_interim and not is_last) or (self.status < 300 and self.body):
            return
        response: object = None
        if self.status >= 300:
            body = None
            with suppress(ValueError, RecursionError):
                body = json.loads(self.body)
            response = {"status_code": self.status, "body": body if isinstance(body, dict) else {}}
        yield self.line, json.dumps({"response": response})


def bodies(lines: Iterable[Line]) -> Iterator[Line]:
    response: _Response | None = None
    for number, line in lines:
        if line is None or not (response or line.startswith("HTTP/")):
            yield number, line
            continue
        status = STATUS.search(line, max(line.rfind("HTTP/"), 0))
        line = line[: status.start()] if status else line
        if response and not (response.in_headers and HEADER.match(line)):
            response.in_headers = False
            if len(response.body) < KEPT_OF_A_FAILURE:
                response.body += line.strip()
            if response.status < 300:
                yield number, line
        if status:
            yield from response.stand_in(is_last=False) if response else ()
            response = _Response(number, int(status[1]), status[2])
    if response:
        yield from response.stand_in(is_last=True)
