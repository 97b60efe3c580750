"""A runtime's flags as data: long names with hyphens and no dashes in front, to typed values."""

from typing import Any

Flags = dict[str, Any]
