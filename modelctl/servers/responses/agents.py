"""The settings that point a coding agent, or another client, at one served model.

They are variables, arguments and files of modelctl's own, so a client's own files stay as they are.
Those files may name a provider and its key, so each client gets ours in a form that outranks them.
"""

import json
import re
import ssl
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from modelctl.servers.responses.harness import without_proxy_for

NO_KEY = "modelctl-no-key"
"""Given no key, a client would refuse to start, or send the one that the user logged in with."""
MAX_OUTPUT_TOKENS = 32_000
_PROVIDER = "modelctl"
_CERTIFICATE = re.compile(r"-+BEGIN CERTIFICATE-+[^-]+-+END CERTIFICATE-+")
_PATIENCE_MS = 30 * 60 * 1000
"""A request may wait for its server to load, and then for a long prompt to be read."""


@dataclass(frozen=True)
class ServedModel:
    """All that a client must be told."""

    url: str
    """The address, without /v1."""
    key: str = field(repr=False)
    model: str
    context: int
    folder: Path
    """Where files for the client go."""

    @property
    def openai_url(self) -> str:
        return f"{self.url}/v1"

    @property
    def output_limit(self) -> int:
        """Agents keep this much of the context free, so it cannot be all of it."""
        return min(MAX_OUTPUT_TOKENS, self.context // 4)

    @property
    def input_limit(self) -> int:
        return self.context - self.output_limit


@dataclass(frozen=True)
class ClientSetup:
    env: dict[str, str]
    arguments: list[str] = field(default_factory=list)
    files: dict[Path, str] = field(default_factory=dict)
    unset: Collection[str] = ()
    remark: str = ""
    """What its user must also know."""

    def before(self, own: list[str]) -> list[str]:
        """Put these arguments before the user's. One written as --NAME=VALUE gives way."""
        named = {word.partition("=")[0] for word in own}
        ours = [word for word in self.arguments if word.rpartition("=")[0] not in named - {""}]
        return ours + own

    def trusting(self, certificates: Path, folder: Path) -> "ClientSetup":
        """Have the client trust these too. Node adds a file to the system's, and others swap it."""
        system, bundle = ssl.get_default_verify_paths().cafile, folder / "certificates.pem"
        text = "\n".join(Path(file).read_text() for file in (system, certificates) if file)
        public = "\n".join(_CERTIFICATE.findall(text))  # a key may share the file
        env = {"NODE_EXTRA_CA_CERTS": str(certificates), "SSL_CERT_FILE": str(bundle)}
        return replace(self, env=self.env | env, files=self.files | {bundle: public + "\n"})

    def environ(self, inherited: Mapping[str, str], host: str) -> dict[str, str]:
        kept = {name: value for name, value in inherited.items() if name not in self.unset}
        return kept | self.env | without_proxy_for(host, inherited)


class KnownClient(NamedTuple):
    title: str
    setup: Callable[[ServedModel], ClientSetup]
    install: str | None = None
    """The command that gets it. None for a client that `launch` does not run."""
    calls_tools: bool = False
    prompt_tokens: int = 0
    """Roughly what it sends before the user has said anything."""
    least_context: int = 0


_CLAUDE_MODELS = (
    "ANTHROPIC_MODEL",
    "ANTHROPIC_DEFAULT_MODEL",
    *(f"ANTHROPIC_DEFAULT_{tier}_MODEL" for tier in ("FABLE", "OPUS", "SONNET", "HAIKU")),
    "ANTHROPIC_SMALL_FAST_MODEL",
    "CLAUDE_CODE_SUBAGENT_MODEL",
    "CLAUDE_CODE_AUTO_MODE_MODEL",
    "CLAUDE_CODE_BG_CLASSIFIER_MODEL",
)
_CLAUDE_CLOUDS = ("BEDROCK", "VERTEX", "FOUNDRY", "MANTLE", "ANTHROPIC_AWS")
_CLAUDE_ELSEWHERE = (
    *("ANTHROPIC_API_KEY", "CLAUDE_CODE_OAUTH_TOKEN"),
    *("ANTHROPIC_CUSTOM_HEADERS", "ANTHROPIC_UNIX_SOCKET"),
    *(f"CLAUDE_CODE_USE_{cloud}" for cloud in (*_CLAUDE_CLOUDS, "ANTHROPIC_GOOGLE_CLOUD")),
)
"""These carry a provider's credentials, or win over the address."""

_CORE_CLAUDE_TOOLS = "Bash,Edit,Glob,Grep,Read,Write"
_ALL_CLAUDE_TOOLS_CONTEXT = 80_000
"""It compacts 13,000 tokens short of the input limit. Below this, it would do little else."""


def _claude(served: ServedModel) -> ClientSetup:
    env = {
        "ANTHROPIC_BASE_URL": served.url,
        "ANTHROPIC_AUTH_TOKEN": served.key,
        **dict.fromkeys(_CLAUDE_MODELS, served.model),
        "CLAUDE_CODE_MAX_CONTEXT_TOKENS": str(served.context),
        "CLAUDE_CODE_MAX_OUTPUT_TOKENS": str(served.output_limit),
        "API_TIMEOUT_MS": str(_PATIENCE_MS),
        "ENABLE_TOOL_SEARCH": "false",  # Few chat templates can reveal a tool that was deferred.
        # It would open the prompt with a line that changes, and so defeat the prefix cache.
        "CLAUDE_CODE_ATTRIBUTION_HEADER": "0",
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    }
    # The `env` of the user's settings wins over the environment, and --settings wins over both.
    settings = {
        "env": dict.fromkeys(_CLAUDE_ELSEWHERE, "") | env,
        "apiKeyHelper": "",
        "permissions": {"deny": ["WebSearch"]},  # Anthropic's servers run this tool.
    }
    file = served.folder / "claude.json"
    files = {file: json.dumps(settings, indent=2)}
    arguments, remark = ["--settings", str(file)], ""
    if served.context < _ALL_CLAUDE_TOOLS_CONTEXT:
        arguments.append(f"--tools={_CORE_CLAUDE_TOOLS}")
        remark = (
            f"All of its tools would fill this context, so it gets {_CORE_CLAUDE_TOOLS}. "
            "To have the rest, add: -- --tools=default"
        )
    return ClientSetup(env, arguments, files, _CLAUDE_ELSEWHERE, remark)


def _codex(served: ServedModel) -> ClientSetup:
    provider = f"model_providers.{_PROVIDER}"
    roles = ("model", "review_model", "memories.extract_model", "memories.consolidation_model")
    settings = {
        "model_provider": _PROVIDER,
        f"{provider}.name": _PROVIDER,
        f"{provider}.base_url": served.openai_url,
        f"{provider}.env_key": "MODELCTL_API_KEY",
        f"{provider}.wire_api": "responses",
        f"{provider}.stream_idle_timeout_ms": _PATIENCE_MS,
        **dict.fromkeys(roles, served.model),
        "model_context_window": served.context,
        "model_auto_compact_token_limit": served.input_limit,  # It has no limit on output.
        "web_search": "disabled",  # OpenAI's servers run this tool.
    }
    pairs = (f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in settings.items())
    arguments = [word for pair in pairs for word in ("-c", pair)]
    return ClientSetup({"MODELCTL_API_KEY": served.key}, arguments)


def _opencode(served: ServedModel) -> ClientSetup:
    model = f"{_PROVIDER}/{served.model}"
    limit = {"context": served.context, "output": served.output_limit}
    provider = {
        "npm": "@ai-sdk/openai-compatible",
        "options": {"baseURL": served.openai_url, "apiKey": served.key},
        "models": {served.model: {"tool_call": True, "limit": limit}},
    }
    roles = ("build", "plan", "general", "explore", "title", "summary", "compaction")
    config = {
        "provider": {_PROVIDER: provider},
        "enabled_providers": [_PROVIDER],
        "model": model,
        "small_model": model,
        "agent": {role: {"model": model} for role in roles},
    }
    return ClientSetup({"OPENCODE_CONFIG_CONTENT": json.dumps(config)})


def _aider(served: ServedModel) -> ClientSetup:
    model = f"openai/{served.model}"
    limits = {
        "max_input_tokens": served.input_limit,
        "max_output_tokens": served.output_limit,
        "max_tokens": served.output_limit,
        "litellm_provider": "openai",
        "mode": "chat",
    }
    # A `.env` file wins over the environment, but not over the parameters of each request. Under
    # this name they are added to the settings that aider has for the model's family.
    request = {"api_base": served.openai_url, "api_key": served.key}
    settings = [{"name": "aider/extra_params", "extra_params": request}]
    metadata_file, settings_file = served.folder / "aider.json", served.folder / "aider.yml"
    options = {
        **dict.fromkeys(("--model", "--weak-model", "--editor-model"), model),
        "--openai-api-base": served.openai_url,
        "--model-metadata-file": str(metadata_file),
        "--model-settings-file": str(settings_file),
    }
    return ClientSetup(
        _openai(served).env,
        [word for option in options.items() for word in option],
        {metadata_file: json.dumps({model: limits}), settings_file: json.dumps(settings)},
    )


def _open_webui(served: ServedModel) -> ClientSetup:
    env = {
        # Without the singular, it would send this key to OpenAI for speech and images.
        **dict.fromkeys(("OPENAI_API_BASE_URL", "OPENAI_API_BASE_URLS"), served.openai_url),
        **dict.fromkeys(("OPENAI_API_KEY", "OPENAI_API_KEYS"), served.key),
        "DEFAULT_MODELS": served.model,
    }
    remark = "It reads these at its first start. Later, use Admin Settings > Connections."
    return ClientSetup(env, remark=remark)


def _openai(served: ServedModel) -> ClientSetup:
    urls = dict.fromkeys(("OPENAI_BASE_URL", "OPENAI_API_BASE"), served.openai_url)
    remark = f"OpenAI().chat.completions.create(model={served.model!r}, messages=...)"
    return ClientSetup(urls | {"OPENAI_API_KEY": served.key}, remark=remark)


def _anthropic(served: ServedModel) -> ClientSetup:
    env = {"ANTHROPIC_BASE_URL": served.url, "ANTHROPIC_API_KEY": served.key}
    call = f"model={served.model!r}, max_tokens={served.output_limit}, messages=..."
    remark = f"Anthropic().messages.stream({call})"
    return ClientSetup(env, unset=["ANTHROPIC_AUTH_TOKEN"], remark=remark)


CLIENTS = {
    "claude": KnownClient(
        "Claude Code", _claude, "npm install -g @anthropic-ai/claude-code", True, 7_000, 32_768
    ),
    "codex": KnownClient("Codex", _codex, "npm install -g @openai/codex", True, 9_000, 24_576),
    "opencode": KnownClient(
        "opencode", _opencode, "npm install -g opencode-ai", True, 8_000, 24_576
    ),
    "aider": KnownClient("aider", _aider, "pipx install aider-chat", False, 2_000, 8_192),
    "open-webui": KnownClient("Open WebUI", _open_webui),
    "openai": KnownClient("OpenAI's SDKs", _openai),
    "anthropic": KnownClient("Anthropic's SDKs", _anthropic),
}
