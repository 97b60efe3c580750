"""What one of modelctl's features adds to the launch that the user described."""

from dataclasses import dataclass, field

from modelctl.runtimes.flags import Flags


@dataclass(frozen=True)
class Additions:
    flags: Flags = field(default_factory=dict)
    """Set outright. A feature leaves out those that the user's own should win over."""

    appended: dict[str, list[str]] = field(default_factory=dict)
    """Added after the user's values of a multi-value flag, such as `middleware`."""

    env: dict[str, str] = field(default_factory=dict)

    entry_points: dict[str, dict[str, str]] = field(default_factory=dict)
    """Group -> name -> `module:object`, declared in the bundle that this server loads."""

    warnings: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
