"""Find out what a run needs to know about its server."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from modelctl import paths
from modelctl.budget.policy import UNLIMITED, Ask, Profile, resolve
from modelctl.budget.profiles import profile_in
from modelctl.budget.report import read_report
from modelctl.errors import BadInput
from modelctl.servers.definition.launch import Launch
from modelctl.servers.launch.container.options import on_host
from modelctl.servers.live.status import Depth, observe
from modelctl.servers.responses.history import settings_in_effect
from modelctl.tuning.store import digest
from modelctl_kernels.reference import Markers


@dataclass(frozen=True)
class TunedServer:
    launch: Launch
    context: int
    profile: Profile
    markers: Markers | None
    """The tokens that open and close a thought. Without them nothing can be replayed."""
    sampling_defaults: dict[str, Any]
    identity: str
    """A digest that differs between servers that could answer differently."""

    @property
    def name(self) -> str:
        return self.launch.name

    def in_force(self, budget: int | None, max_tokens: int) -> int | None:
        """Return the budget that a request really gets under the server's profile."""
        if budget is None:
            # To get past a default, the server turns "no limit" into a budget out of reach.
            budget = UNLIMITED if self.profile.default is None else self.context
        forced = len(self.markers.forced) if self.markers else 1
        return resolve(self.profile, Ask(budget, max_tokens=max_tokens), forced_tokens=forced)


def tuned_server(name: str) -> TunedServer:
    status = observe(name, Depth.ENGINE)
    launch = status.require_ready("tune")
    in_effect = settings_in_effect(launch)
    context = status.context or in_effect.context
    if not launch.runtime.gives_token_ids or not context:
        message = f"tune needs vLLM's token ids and a budget for each request, and {name} has none."
        raise BadInput(message, "Serve the model with vLLM to tune it.", code="unsupported")
    started = time.time() - (status.uptime or 0)
    report = read_report(paths.state_dir(name), since=started)
    markers = report.markers if report else None
    profile = profile_in(launch.env) or Profile("open")
    defaults = in_effect.sampling_defaults or {}
    files = sorted(_local_files(launch))
    identity = digest(
        *(launch.settings_id, launch.server.env, launch.server.emulate, context, defaults),
        *(in_effect.model_revision, in_effect.tokenizer_revision, markers and markers.forced),
        files,
        # A file that was written after the start is not the one that the server has loaded.
        status.pid if any(modified > started + 1 for *_, modified in files) else None,
    )
    return TunedServer(launch, context, profile, markers, defaults, identity)


def _local_files(launch: Launch) -> Iterator[tuple[str, int, float]]:
    """List a local model's files, since a folder has no revision to show that it changed."""
    named = (
        launch.server.expanded_model,
        *map(launch.server.flags.get, ("tokenizer", "chat-template")),
    )
    for name in filter(None, named):
        path = Path(launch.directory, on_host(launch.server, str(name)))
        try:
            for file in path.iterdir() if path.is_dir() else [path]:
                if file.is_file() and file.suffix not in (".jsonl", ".csv", ".log"):
                    yield str(file), file.stat().st_size, file.stat().st_mtime
        except OSError:
            continue  # A template that is given as text is too long for a path.
