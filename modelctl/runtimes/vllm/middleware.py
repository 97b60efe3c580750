"""The names of modelctl's middleware in vLLM, and what stays open where it cannot run."""

from collections.abc import Mapping

from modelctl.errors import BadInput, Problem
from modelctl.runtimes.flags import Flags

FOLLOW_RUNS = "modelctl.plugin.recorder_runs.FollowRuns"
"""Must be the outermost middleware, so that no other sees a run's prefix."""

COUNT_USAGE = "modelctl.plugin.recorder_usage.CountUsage"
AUTHENTICATE = "modelctl.plugin.authentication.Authenticate"
TAKE_TURNS = "modelctl.plugin.priorities.TakeTurns"

_OUTSIDE_VLLMS_CHECK = (
    "the API key guards only paths that begin /v1, /v2, /inference or /cohere, and only as a "
    "bearer token. Every other route that it serves stays open: /invocations and "
    "/generative_scoring, which run the model, /tokenize, /metrics and the rest."
)
_OPEN_TO_PAGES = "nothing keeps out a web page that reaches it by DNS rebinding."


def allowed_origins(flags: Flags) -> list[str]:
    origins = flags.get("allowed-origins", [])
    if not isinstance(origins, list) or not all(isinstance(each, str) for each in origins):
        hint = """Write it like this: --allowed-origins '["http://localhost:3000"]'"""
        raise BadInput("--allowed-origins takes a JSON list of origins.", hint)
    return origins


def uses_rust_front_end(environ: Mapping[str, str]) -> bool:
    """Whether vLLM serves HTTP from Rust. Under `auto` it sees our plugins and keeps to Python."""
    return environ.get("VLLM_USE_RUST_FRONTEND", "0").strip().lower() not in ("0", "auto")


def opening(environ: Mapping[str, str], *, plain: bool, keyed: bool) -> Problem | None:
    if plain:
        launch, way_out = "In a plain launch", "Use --no-plain"
    elif uses_rust_front_end(environ):
        launch, way_out = "With vLLM's Rust front end", "Unset VLLM_USE_RUST_FRONTEND"
    else:
        return None
    if keyed:
        hint = f"{way_out}, or close them in a proxy."
        return Problem("open-routes", f"{launch}, {_OUTSIDE_VLLMS_CHECK}", hint)
    return Problem("open-routes", f"{launch}, {_OPEN_TO_PAGES}", f"{way_out}.")
