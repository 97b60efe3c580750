"""A folder, file or volume that a server's container sees."""

import os
from pathlib import Path
from typing import NamedTuple

from modelctl.errors import BadInput


class Mount(NamedTuple):
    source: str
    """A path on the host, or the name of one of the engine's volumes."""

    target: str
    options: str = ""

    @classmethod
    def parse(cls, text: str) -> "Mount":
        """Read SOURCE:TARGET[:OPTIONS], as `docker run -v` does. A lone path is both."""
        parts = text.split(":")
        if len(parts) == 1 and text.startswith(("/", "~", ".")):
            return cls(text, "")
        if len(parts) not in (2, 3) or not parts[0] or not parts[1].startswith("/"):
            hint = "Write it as /on/the/host:/in/the/container, with :ro after it for read-only."
            raise BadInput(f"{text!r} is not a mount.", hint)
        return cls(*parts)

    @property
    def is_volume(self) -> bool:
        return "/" not in self.source and not self.source.startswith(("~", "."))

    @property
    def is_read_only(self) -> bool:
        return "ro" in self.options.split(",")

    def resolved(self, directory: Path) -> "Mount":
        """Make its paths absolute. A relative source starts from `directory`."""
        if self.is_volume:
            return self
        source = os.path.normpath(directory / os.path.expanduser(self.source))  # noqa: PTH111
        return Mount(source, self.target or source, self.options)

    def __str__(self) -> str:
        return ":".join(filter(None, self))
