"""The router's operations, each a child process: they block, change directory and may be killed."""

import asyncio
import json
import logging
import sys
from collections.abc import Sequence
from typing import Any

from modelctl.errors import ModelctlError
from modelctl.router.catalog import waking_environ

log = logging.getLogger(__name__)


async def start(name: str) -> None:
    await _run(name, "modelctl", "start", name, "--json")


async def stop(name: str, *, drain: bool) -> None:
    """Without `drain`, the guard refuses if any request is there."""
    await _run(name, "modelctl", "stop", name, "--json", *(["--wait"] if drain else []))


async def victims_for(name: str, candidates: Sequence[str]) -> list[str]:
    """Those of `candidates` that must stop before `name` fits."""
    return list((await _run(name, "modelctl.router.room", name, *candidates))["victims"])


async def _run(name: str, module: str, *words: str) -> Any:
    child = await asyncio.create_subprocess_exec(
        *(sys.executable, "-P", "-m", module, *words),
        env=waking_environ(name),
        cwd="/",
        stdin=asyncio.subprocess.DEVNULL,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.PIPE,
        start_new_session=True,  # a Ctrl-C is the router's to handle
    )
    output, complaints = await child.communicate()
    try:
        result = json.loads(output)
    except ValueError:
        log.error("%s", complaints.decode(errors="replace"))
        message = f"The router's command for {name} ended with status {child.returncode}."
        raise ModelctlError(message, "modelctl router logs") from None
    if error := result.get("error"):
        raise ModelctlError(error["message"], error["hint"], code=error["code"])
    return result
