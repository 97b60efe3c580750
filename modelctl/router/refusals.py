"""The router's own error replies, in the shape of the API that was called."""

import math
from typing import Any

from modelctl.errors import ModelctlError

_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    405: "invalid_request_error",
    413: "request_too_large",
    502: "api_error",
    503: "api_error",
}
RETRY_AFTER_SECONDS = 10.0


class Refusal(Exception):
    def __init__(
        self, status: int, code: str, message: str, retry_after: float | None = None
    ) -> None:
        super().__init__(message)
        self.status, self.code, self.message = status, code, message
        self.retry_after = retry_after

    @classmethod
    def caused_by(cls, error: ModelctlError, retry_after: float | None = None) -> "Refusal":
        message = "\n".join(filter(None, [error.message, error.hint]))
        return cls(503, error.code, message, retry_after)

    @property
    def headers(self) -> dict[str, str]:
        if self.retry_after is not None:
            return {"Retry-After": str(math.ceil(self.retry_after))}
        return {"WWW-Authenticate": "Bearer"} if self.status == 401 else {}

    def body(self, route: str, *, anthropic: bool) -> dict[str, Any]:
        error = {"type": _TYPES[self.status], "message": self.message}
        if anthropic:
            return {"type": "error", "error": error}
        if route.startswith(("/cohere/", "/v2/")):
            return {"message": self.message}
        return {"error": error | {"param": None, "code": self.code}}
