"""What one of modelctl's features adds to the launch that the user described."""

from dataclasses import dataclass, field

from modelctl.runtimes.flags import Flags, merged


@dataclass(frozen=True)
class Additions:
    flags: Flags = field(default_factory=dict)
    """Set outright, over the user's."""

    appended: dict[str, list[str]] = field(default_factory=dict)
    """Added after the user's values of a multi-value flag, such as `middleware`."""

    env: dict[str, str] = field(default_factory=dict)

    entry_points: dict[str, dict[str, str]] = field(default_factory=dict)
    """Group -> name -> `module:object`, declared in the bundle that this server loads."""

    warnings: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def __add__(self, other: "Additions") -> "Additions":
        return Additions(
            flags=self.flags | other.flags,
            appended={
                name: self.appended.get(name, []) + other.appended.get(name, [])
                for name in self.appended | other.appended
            },
            env=self.env | other.env,
            entry_points=merged(self.entry_points, other.entry_points),
            warnings=self.warnings + other.warnings,
            notes=self.notes + other.notes,
        )

    def applied_to(self, flags: Flags) -> Flags:
        extended = {name: [*flags.get(name, []), *more] for name, more in self.appended.items()}
        return flags | self.flags | extended
