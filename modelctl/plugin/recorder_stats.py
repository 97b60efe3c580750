"""The recorder's view of the engine: a stat logger, which vLLM tells of each finished sequence."""

from typing import Any

from vllm.tokenizers import cached_tokenizer_from_config
from vllm.v1.metrics.loggers import AggregateStatLoggerBase

from modelctl.plugin.recorder import logger, recorder
from modelctl.plugin.recorder_thinking import ThinkingReader
from modelctl.records.engine_settings import EngineSettings


class RecordFinished(AggregateStatLoggerBase):  # type: ignore[misc]
    """Gives the recorder the engine's settings, and each sequence as it finishes."""

    def __init__(self, vllm_config: Any, engine_indexes: list[int]) -> None:
        self._config = vllm_config
        self._broken = False

    def log_engine_initialized(self) -> None:
        try:
            server = _engine_settings(self._config)
        except Exception:
            # These attributes are not a stable interface, and no report is worth a failed start.
            logger.exception("modelctl: The settings in effect could not be read.")
            server = EngineSettings(recorder().settings_id, self._config.model_config.max_model_len)
        recorder().describe(server)
        try:
            tokenizer = cached_tokenizer_from_config(self._config.model_config)
            recorder().decode = getattr(tokenizer, "decode", None)
            if getattr(getattr(self._config, "reasoning_config", None), "enabled", False):
                from modelctl.plugin.markers import server_markers

                recorder().thinking = ThinkingReader(server_markers(self._config))
        except Exception as error:
            logger.warning("modelctl: Thinking will not be recorded: %s", error)

    def record(self, scheduler_stats: Any, iteration_stats: Any, *_: Any, **__: Any) -> None:
        if iteration_stats is None or self._broken:
            return
        try:
            for request in iteration_stats.finished_requests:
                recorder().finished(
                    getattr(request, "request_id", None) or "",
                    str(request.finish_reason),
                    request.num_prompt_tokens,
                    request.num_generation_tokens,
                )
        except Exception:
            # An exception from here would fail every request in flight.
            logger.exception("modelctl: Endings are no longer being recorded.")
            self._broken = True


def _engine_settings(config: Any) -> EngineSettings:
    model = config.model_config
    return EngineSettings(
        settings_id=recorder().settings_id,
        context=model.max_model_len,
        sampling_defaults=model.get_diff_sampling_param(),
        eos_ids=_eos_ids(model),
        vocabulary_size=model.get_vocab_size(),
        reasoning_parser=config.structured_outputs_config.reasoning_parser or None,
        tokenizer=model.tokenizer,
        tokenizer_revision=_commit(model.tokenizer_revision),
        model_revision=_commit(model.revision),
    )


def _eos_ids(model: Any) -> list[int]:
    """List the model's EOS ids, with the tokenizer's own first."""
    primary = getattr(cached_tokenizer_from_config(model), "eos_token_id", None)
    others = model.try_get_generation_config().get("eos_token_id")
    ids = [primary, *(others if isinstance(others, list) else [others])]
    return list(dict.fromkeys(each for each in ids if each is not None))


def _commit(revision: Any) -> str | None:
    """Get the commit that vLLM attaches to a branch name, or else the revision as it was typed."""
    return None if revision is None else str(getattr(revision, "resolved", revision))
