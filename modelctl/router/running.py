"""Becoming the router: `router run`, typed by someone or called by a supervisor."""

import asyncio
import logging
import os
import resource
import secrets
import socket
import sys
from dataclasses import replace
from logging.handlers import RotatingFileHandler

import uvloop

from modelctl.errors import ModelctlError
from modelctl.files import private_dir
from modelctl.router import presence
from modelctl.router.control import require_free_port
from modelctl.router.proxy import BACKLOG, Proxy
from modelctl.router.settings import Settings
from modelctl.servers.locks import try_lock
from modelctl.supervisors.proc import Process

_FIRST_PASSED_DESCRIPTOR = 3
_LOG_BYTES = 4 * 2**20

log = logging.getLogger(__package__)


def run(settings: Settings, supervisor: str) -> None:
    with (private_dir(presence.folder()) / "running").open("w") as lock:
        if not try_lock(lock.fileno()) or presence.running():
            message = "A router is already running here."
            raise ModelctlError(message, "modelctl router stop", code="already-running")
        with _passed_socket() or _own_socket(settings) as listener:
            host, port = listener.getsockname()[:2]
            settings = replace(settings, host=host, port=port)
            settings.require_key()
            _begin_log(echo=supervisor != "detached")
            os.chdir("/")  # it must not keep a disk from being unmounted
            # A request takes up to three descriptors, and shells allow 1,024.
            _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
            resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
            with asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner:
                runner.run(_serve(settings, supervisor, listener))


async def _serve(settings: Settings, supervisor: str, listener: socket.socket) -> None:
    token, process = secrets.token_hex(), Process.of(os.getpid())

    def ready() -> None:
        assert process
        presence.announce(process, supervisor, settings, token)
        log.info("Listening at %s", settings.endpoint.url)

    await Proxy(settings, token).serve(listener, ready)


def _passed_socket() -> socket.socket | None:
    """systemd's, on which connections wait while one router gives way to the next."""
    if os.environ.get("LISTEN_PID") != str(os.getpid()):
        return None
    os.set_inheritable(_FIRST_PASSED_DESCRIPTOR, False)
    return socket.socket(fileno=_FIRST_PASSED_DESCRIPTOR)


def _own_socket(settings: Settings) -> socket.socket:
    settings.require_key()
    require_free_port(settings.endpoint)
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    return socket.create_server((settings.host, settings.port), family=family, backlog=BACKLOG)


def _begin_log(*, echo: bool) -> None:
    file = RotatingFileHandler(presence.log_file(), maxBytes=_LOG_BYTES, backupCount=1)
    logging.basicConfig(
        format="%(asctime)s %(message)s",
        datefmt="%Y-%m-%d %H:%M:%S",
        handlers=[file, logging.StreamHandler(sys.stderr)] if echo else [file],
    )
    log.setLevel(logging.INFO)
