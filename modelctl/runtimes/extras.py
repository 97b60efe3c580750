"""What one of modelctl's features adds to the launch that the user described."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from modelctl.budget.policy import Profile
from modelctl.checkpoint import Checkpoint
from modelctl.errors import BadInput, Problem
from modelctl.runtimes.flags import Flags, merged
from modelctl.runtimes.install import Install


@dataclass(frozen=True)
class LaunchContext:
    """What a runtime is told about a launch, to choose its extras."""

    flags: Flags
    profile: Profile
    emulate: bool
    checkpoint: Checkpoint | None
    install: Install
    environ: Mapping[str, str]
    settings_id: str
    state_dir: Path
    gate_dir: Path
    plain: bool = False
    name: str = ""
    """The server's own."""
    served_names: tuple[str, ...] = ()
    """What the user's settings make it answer to: served names, then adapters."""
    own_env: Mapping[str, str] = field(default_factory=dict)
    """The part of `environ` that the server's settings give, and no shell."""


@dataclass(frozen=True)
class LaunchExtras:
    flags: Flags = field(default_factory=dict)
    """Set outright, over the user's."""

    appended: dict[str, list[str]] = field(default_factory=dict)
    """Added after the user's values of a multi-value flag, such as `middleware`."""

    env: dict[str, str] = field(default_factory=dict)

    files: dict[str, str] = field(default_factory=dict)
    """Path -> text, written at each launch. A container sees those in the state folder."""

    entry_points: dict[str, dict[str, str]] = field(default_factory=dict)
    """Group -> name -> `module:object`, declared in the bundle that this server loads."""

    warnings: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def __add__(self, other: "LaunchExtras") -> "LaunchExtras":
        return LaunchExtras(
            flags=self.flags | other.flags,
            appended={
                name: self.appended.get(name, []) + other.appended.get(name, [])
                for name in self.appended | other.appended
            },
            env=self.env | other.env,
            files=self.files | other.files,
            entry_points=merged(self.entry_points, other.entry_points),
            warnings=self.warnings + other.warnings,
            notes=self.notes + other.notes,
        )

    def applied_to(self, flags: Flags) -> Flags:
        extended = {name: [*flags.get(name, []), *more] for name, more in self.appended.items()}
        return flags | self.flags | extended


def nothing_to_cap(profile: Profile) -> LaunchExtras:
    """Warn that a profile with caps was given to a model that does not reason."""
    warning = (
        f"Profile {profile.name} has no effect, because this does not look like a reasoning "
        "model. If it is one, name its parser with --reasoning-parser."
    )
    return LaunchExtras(warnings=[warning] if profile.caps_unasked else [])


def obstacle(why: str, way_out: str) -> Problem:
    """What keeps budgets from acting, in two clauses without full stops."""
    return Problem("unenforceable-profile", why, way_out)


def unenforceable(profile: Profile, cause: Problem) -> BadInput:
    """Refuse a launch whose profile has caps that an obstacle would keep from acting."""
    message = f"Profile {profile.name} could not be enforced: {cause.message}."
    return BadInput(message, f"{cause.hint}, or use --profile open.", code=cause.code)
