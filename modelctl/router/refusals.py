"""The router's own error replies."""

import math

from modelctl.errors import ModelctlError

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
