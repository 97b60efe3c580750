"""The routes that are passed on. Any other, such as a server's metrics, is never reached."""

import re

INFERENCE = frozenset(
    {
        *("/v1/chat/completions", "/v1/chat/completions/batch", "/v1/completions"),
        *("/v1/responses", "/v1/messages", "/v1/messages/count_tokens"),
        *("/v1/embeddings", "/v2/embed", "/pooling", "/classify"),
        *("/score", "/v1/score", "/rerank", "/v1/rerank", "/v2/rerank", "/generative_scoring"),
        *("/v1/audio/transcriptions", "/v1/audio/translations"),
        *("/v1/decisions", "/v1/systemone", "/cohere/v2/chat"),
        *("/inference/v1/generate", "/invocations", "/tokenize", "/detokenize"),
    }
)
MODELS = "/v1/models"
HEALTH = "/health"

_STORED = {
    "GET": re.compile(r"/v1/responses/[\w-]+", re.ASCII),
    "POST": re.compile(r"/v1/responses/[\w-]+/cancel", re.ASCII),
}


def names_a_stored_response(method: str, route: str) -> bool:
    return method in _STORED and bool(_STORED[method].fullmatch(route))
