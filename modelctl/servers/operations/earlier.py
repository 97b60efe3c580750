"""Choosing the launch that `rollback` returns to, and what of the present it keeps."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from modelctl.errors import BadInput
from modelctl.servers.definition import keys, store
from modelctl.servers.definition.launch import Launch
from modelctl.servers.definition.server import LIVE_SETTINGS, Server
from modelctl.servers.definition.store import Saved
from modelctl.servers.launch import placement
from modelctl.servers.launch.downloads import cached_commit
from modelctl.servers.launch.prepare import LaunchOptions
from modelctl.servers.live import served
from modelctl.servers.live.status import Status

Warn = Callable[[str], None]


@dataclass(frozen=True)
class Earlier:
    """A launch that served, and the server as it is to be defined again."""

    launch: Launch
    server: Server
    present: Server
    """The definition that is being left."""

    saved: Server | None
    """None if its file is gone or cannot be read."""

    @property
    def commit(self) -> str | None:
        """The commit of the model that it served, unless that has been deleted."""
        launch = self.launch
        return launch.commit and cached_commit(launch.server, launch.shell_env, launch.commit)

    def wanted(self, options: LaunchOptions) -> Server | Launch:
        """Give the very launch to repeat, or else the definition from which to make it again."""
        launch, server = self.launch, self.server
        same_keys = keys.saved(server) == keys.saved(launch.server)
        lacks_key = not launch.api_keys and (
            keys.is_expected(server) or keys.is_open(server, launch.endpoint)
        )
        lacks_bundle = launch.bundle and not Path(launch.bundle).is_dir()
        if not same_keys or lacks_key or lacks_bundle or self.commit != launch.commit:
            return server
        if launch.endpoint:
            placement.endpoint_for(server, options.leaving)  # another may have taken it since
        return replace(launch, server=server, supervisor=options.supervisor)

    def compare(self, made: Launch, warn: Warn) -> None:
        """Warn of whatever the owner would not expect of the launch that was `made`."""
        if (made.settings_id, made.image_id) != (self.launch.settings_id, self.launch.image_id):
            warn("Its settings go back, but its runtime, image or profile has changed since.")
        model, commit = made.server.model, self.launch.commit
        if commit and commit != made.commit:
            warn(f"The cache no longer has commit {commit} of {model}, so it loads the newest.")
        elif commit and commit != cached_commit(made.server, made.shell_env):
            warn(
                f"It goes back to an earlier commit of {model}, until its next start or restart. "
                f"To stay there: modelctl restart {made.name} --revision {commit}"
            )
        if made.endpoint and made.endpoint.exposed and not made.api_keys:
            warn(f"It goes back to listening on {made.endpoint.host} with no API key.")

    def save(self, server: Server, warn: Warn) -> Saved:
        """Put the file back. What only the file held, and no launch, is kept in a copy."""
        path, files = store.path_of(server.name), store.snapshot(server.name)
        launched = [launch.server for launch in served.launches(server.name)]
        if path.exists() and not (
            self.saved and any(served.is_alike(self.saved, each) for each in launched)
        ):
            warn(f"Its file had edits that never served. See {store.keep_copy(server.name)}")
            if self.saved is None:
                path.resolve().unlink()
        return replace(store.save_changes(self.saved, server), files_before=files)


def launch_before(status: Status, warn: Warn) -> Earlier:
    """Find the last launch that served and is not what the server has now."""
    name, last, saved = status.name, status.launch, None
    with suppress(BadInput):
        saved = store.load(name)
    present = last and (last.server if status.active or saved is None else saved)
    is_ruined = saved is None and not status.active
    launch = last and present and served.before(last, None if is_ruined else present)
    if not (last and present and launch):
        message = f"{name} has served with no other settings, so there is nothing to go back to."
        hint = f"To change it: modelctl restart {name} FLAGS"
        raise BadInput(message, hint, code="no-earlier-launch")
    today = saved or last.server
    server = replace(launch.server, **{key: getattr(today, key) for key in LIVE_SETTINGS})
    # An earlier key may have been replaced because it leaked.
    now = keys.find(today, {}, last.api_keys).keys
    if now and now != launch.api_keys:
        warn("It keeps its present API key, which a rollback does not take back.")
        server = keys.holding(server, now)
    elif not now and launch.api_keys:
        warn("It asks for its earlier API key again.")
        server = replace(server, no_api_key=False)
    elif not now and keys.is_expected(today):
        server = keys.lost(server)
    return Earlier(launch, server, present, saved)
