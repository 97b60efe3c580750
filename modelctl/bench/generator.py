"""Drive `vllm bench serve` against a server, for one number of users."""

import json
import os
import re
import secrets
from collections.abc import Callable
from typing import Any, NamedTuple

from modelctl.bench.environment import VllmEnvironment, scratch_folder
from modelctl.checkpoint import hub_cache
from modelctl.client import PROBE_HEADER
from modelctl.errors import BadInput, ModelctlError
from modelctl.servers.definition.launch import Launch
from modelctl.servers.launch.benches import BenchStep
from modelctl.servers.launch.container.options import on_host
from modelctl.supervisors.engine import last_words

TITLE = "`vllm bench serve`"
_FIRST_FAILURE = re.compile(r"^Error 0: (Traceback.*\n(?:[ \t].*\n)*)?(.+)", re.M)
# It knows only TCP, and a port that led to the socket would be open to every user of the machine.
_OVER_A_SOCKET = """
import aiohttp, runpy, sys
_, path, *sys.argv = sys.argv
aiohttp.TCPConnector = lambda limit=100, **_: aiohttp.UnixConnector(path, limit=limit)
runpy.run_path(sys.argv[0], run_name="__main__")
"""


class Lengths(NamedTuple):
    prompt: int
    output: int


class LoadGenerator:
    """Sends random prompts to /v1/completions, for outputs that go on past any end token.

    So no chat template or thinking budget changes the lengths.
    """

    def __init__(self, launch: Launch) -> None:
        self.launch = launch
        self.is_own = launch.runtime.has_load_generator
        self.environment = VllmEnvironment.of(launch) if self.is_own else _borrowed(launch)

    def measure(
        self, users: int, requests: int, lengths: Lengths, look: Callable[[], None]
    ) -> BenchStep:
        with scratch_folder() as scratch:
            options = {
                "--dataset-name": "random",
                "--random-input-len": lengths.prompt,
                "--random-output-len": lengths.output,
                "--max-concurrency": users,
                "--num-prompts": requests,
                # New prompts under a new salt, so that none is found in the prefix cache.
                "--seed": secrets.randbelow(2**31),
                "--extra-body": json.dumps({"cache_salt": secrets.token_hex(16)}),
                "--ready-check-timeout-sec": 0,  # older releases send the first prompt twice
                "--result-dir": scratch,
                "--result-filename": "result.json",
            }
            command = [*self._command(), "--ignore-eos", "--disable-tqdm", "--save-result"]
            command += [str(word) for pair in options.items() for word in pair]
            said = self.environment.run(TITLE, command, self._env(), scratch, look)
            try:
                figures = json.loads((scratch / "result.json").read_bytes())
                return _step(figures, users, requests, said)
            except (OSError, ValueError, LookupError, TypeError):
                message = f"{TITLE} gave no result that can be read: {last_words(said)}"
                raise ModelctlError(message, code="bench-failed") from None

    def _command(self) -> list[str]:
        launch, client, flags = self.launch, self.launch.client, self.launch.flags
        command, url = [self.environment.executable, "bench", "serve"], client.endpoint.http_url
        if path := client.endpoint.socket_path:
            command = [self.environment.python, "-c", _OVER_A_SOCKET, path, *command]
            url = "http://socket.invalid"
        command += ["--backend", "openai", "--base-url", url]
        command += ["--endpoint", client.path("/v1/completions"), "--header", f"{PROBE_HEADER}=1"]
        command += ["--model", launch.served_name, "--tokenizer", self._tokenizer()]
        if self.is_own and (mode := flags.get("tokenizer-mode")):
            command += ["--tokenizer-mode", mode]
        switches = {
            "--insecure": client.endpoint.tls,  # as in `Client.tls_context`
            "--trust-remote-code": flags.get("trust-remote-code"),
        }
        return command + [switch for switch, is_on in switches.items() if is_on]

    def _env(self) -> dict[str, str]:
        return {
            "OPENAI_API_KEY": self.launch.client.key or "",  # never the user's own for OpenAI
            "HF_HUB_OFFLINE": "1",  # the server has fetched the tokenizer
            "VLLM_USE_RUST_BENCH": "0",
            "no_proxy": "*",
            "NETRC": os.devnull,
        }

    def _tokenizer(self) -> str:
        """Name the server's tokenizer. The generator takes no revision, so it gets the folder."""
        launch, flags = self.launch, self.launch.flags
        name = flags.get("tokenizer") or flags.get("tokenizer-path") or launch.server.expanded_model
        if not self.is_own:
            name = on_host(launch.server, name)
        if os.path.exists(path := os.path.join(launch.directory, name)):  # noqa: PTH110, PTH118
            return os.path.normpath(path)
        revision = flags.get("tokenizer-revision") or flags.get("revision") or "main"
        return str(hub_cache.snapshot_folder(name, str(revision), launch.env) or name)


def _borrowed(launch: Launch) -> VllmEnvironment:
    """Find a vLLM to measure another runtime's server with."""
    try:
        return VllmEnvironment.of_this_machine()
    except BadInput:
        raise BadInput(
            f"{launch.name} runs {launch.runtime.title}, and bench needs a vLLM to send the load.",
            "Install one, which the server will not use: modelctl install",
            code="missing-runtime",
        ) from None


def _step(figures: dict[str, Any], users: int, requests: int, said: str) -> BenchStep:
    completed = int(figures["completed"])
    failure = found[2][:200] if (found := _FIRST_FAILURE.search(said)) else None
    step = BenchStep(users, completed, requests - completed, failure)
    if not completed:
        return step
    token_ms = float(figures["median_tpot_ms"])  # 0 if each response had one token
    return step._replace(
        prompt_tokens=round(figures["total_input_tokens"] / completed),
        output_tokens=round(figures["total_output_tokens"] / completed),
        tokens_per_second_each=1000 / token_ms if token_ms > 0 else None,
        tokens_per_second_total=float(figures["output_throughput"]),
        first_token_seconds=figures["median_ttft_ms"] / 1000,
        first_token_seconds_p99=figures["p99_ttft_ms"] / 1000,
    )
