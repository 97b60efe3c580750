"""Whether a recorded launch could still succeed, asked before its server is stopped."""

from pathlib import Path

from modelctl.errors import BadInput
from modelctl.files import private_dir
from modelctl.runtimes.install import find_install
from modelctl.servers.definition.launch import Launch
from modelctl.servers.launch import prerequisites
from modelctl.servers.launch.import_check import require_importable

_AFRESH = "Launch it afresh: modelctl restart {}"


def require_repeatable(launch: Launch) -> None:
    afresh = _AFRESH.format(launch.name)
    if launch.bundle and not Path(launch.bundle).is_dir():
        raise BadInput(f"The plugin that it loads, {launch.bundle}, has been deleted.", afresh)
    if launch.gate:
        try:
            private_dir(Path(launch.gate))
        except OSError:
            raise BadInput(f"Its gate's folder, {launch.gate}, cannot be made.", afresh) from None
    with prerequisites.in_directory(launch.server):
        _check_container(launch) if launch.server.image else _check_native(launch)


def _check_native(launch: Launch) -> None:
    server = launch.server
    install = find_install(server.runtime, launch.argv[0])
    prerequisites.find_checkpoint(server, launch.env)
    prerequisites.check_files(server, launch.env, replacing=True)
    if install.version != launch.runtime_version:
        changed = f"from {launch.runtime_version} to {install.version}"
        message = f"{launch.runtime.title} has changed {changed} since the launch."
        raise BadInput(message, _AFRESH.format(launch.name))
    require_importable(launch, install)


def _check_container(launch: Launch) -> None:
    from modelctl.servers.launch.container import files, trial

    files.require_sources(launch.server)
    on_host = files.seen_from_host(launch.server)
    if (is_local := Path(on_host.model).is_dir()) or not on_host.model.startswith(("/", ".")):
        prerequisites.find_checkpoint(on_host, launch.env)
        prerequisites.check_model(on_host, launch.env, replacing=is_local)
    inputs = prerequisites.inputs_of(launch.server, launch.server.env)
    trial.require_startable(launch, inputs, with_import=True)
