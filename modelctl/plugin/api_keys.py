"""Several API keys, none on the command line: vLLM's environment variable holds only one."""

import hmac
import json
import os

from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Receive, Scope, Send


class OtherApiKeys:
    """Presents any of the other keys to vLLM's own check as the first."""

    def __init__(self, app: ASGIApp) -> None:
        self.app = app
        self.first = os.environ["VLLM_API_KEY"]
        self.others = [key.encode() for key in json.loads(os.environ["MODELCTL_OTHER_API_KEYS"])]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "lifespan":
            headers = MutableHeaders(scope=scope)
            scheme, _, offered = headers.get("authorization", "").partition(" ")
            if any(hmac.compare_digest(offered.encode(), key) for key in self.others):
                headers["authorization"] = f"{scheme} {self.first}"
        await self.app(scope, receive, send)
