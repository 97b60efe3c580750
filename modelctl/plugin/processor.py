"""The thinking budget as a V2 logits processor, in place of vLLM's own kernel."""

import time
from functools import cached_property, partial
from typing import Any

from vllm.logger import init_logger
from vllm.v1.worker.gpu.sample.logits_processor.interface import LogitsProcessor

from modelctl.budget.profiles import profile_in_force
from modelctl.budget.report import KERNEL_VARIABLE, KernelReport, write_report
from modelctl.budget.requests import (
    SMALLEST_PENALTY,
    budget_in_worker,
    has_raw_prompt,
    is_cap,
    take_over,
)

logger = init_logger("vllm.modelctl")


class BudgetProcessor(LogitsProcessor):  # type: ignore[misc]
    """Ends each request's thinking at its budget."""

    @classmethod
    def validate_params(cls, sampling_params: Any) -> None:
        """Take the budget over from vLLM. This runs in the API process, for every endpoint."""
        take_over(sampling_params)
        if sampling_params.repetition_penalty < SMALLEST_PENALTY and is_cap(
            budget_in_worker(sampling_params, profile_in_force(), forced_tokens=0)
        ):
            raise ValueError(
                f"A repetition_penalty below {SMALLEST_PENALTY} would override the thinking "
                "budget. Use a larger one: 1 is no penalty."
            )

    def __init__(self, vllm_config: Any, req_states: Any) -> None:
        # Imported here, because the API process loads this module too and needs no Triton.
        from modelctl.plugin.markers import server_markers
        from modelctl_kernels.launcher import ThinkingBudget

        self._profile = profile_in_force()
        self._requests = req_states
        grammars = vllm_config.structured_outputs_config
        self._grammar_is_first = grammars.enable_in_reasoning or not grammars.reasoning_parser
        markers = server_markers(vllm_config)
        sizes = (req_states.vocab_size, req_states.max_num_reqs)
        self._new_budget = partial(ThinkingBudget, markers, *sizes, req_states.device)
        self._new_budget().warm_up(self._history())
        self._test_on_this_device(markers)
        logger.info(
            "Thinking budget: profile %s, start %s, end %s, forced %s",
            *(self._profile.name, markers.starts, markers.end, markers.forced),
        )

    def _test_on_this_device(self, markers: Any) -> None:
        """Compare the kernel with its reference. Only a mismatch fails the start."""
        import torch

        from modelctl_kernels.self_test import first_mismatch

        device, began = self._requests.device, time.monotonic()
        name = torch.cuda.get_device_name(device) if device.type == "cuda" else device.type
        stride, mismatch = self._history()[0].stride(0), None
        try:
            mismatch = first_mismatch(markers, self._requests.vocab_size, device, stride)
            seconds = time.monotonic() - began
            write_report(KernelReport(time.time(), name, seconds, mismatch, markers))
        except Exception:
            logger.warning("The budget kernel's self-test has no result.", exc_info=True)
        if mismatch:
            raise RuntimeError(
                f"modelctl's budget kernel failed its self-test on {name}: {mismatch}. "
                f"To serve with vLLM's own kernel instead, add --env {KERNEL_VARIABLE}=vllm"
            )

    @cached_property
    def _budget(self) -> Any:
        # Not made in __init__, which runs inside the weights' memory pool: sleep mode wipes that.
        return self._new_budget()

    def add_request(self, req_idx: int, sampling_params: Any) -> bool:
        structured = sampling_params.structured_outputs is not None
        forced_tokens = self._budget.text_length(structured)
        budget = budget_in_worker(sampling_params, self._profile, forced_tokens=forced_tokens)
        # A structural tag leaves the text around its parts free, and the model may think there.
        is_all_answer = structured and not sampling_params.structured_outputs.structural_tag
        if is_all_answer and self._grammar_is_first:
            budget = None
        # Forcing a token that a grammar has masked fails the request. Other masks are overridden.
        obeys_mask = structured and not _masks_tokens_itself(sampling_params)
        raw_prompt = has_raw_prompt(sampling_params) and not is_all_answer
        self._budget.admit(
            req_idx, budget, structured=structured, obeys_mask=obeys_mask, raw_prompt=raw_prompt
        )
        return budget is not None

    def apply(self, logits: Any, ctx: Any) -> Any:
        if self._budget.acts_on(ctx.idx_mapping_np.tolist()):
            rows = (ctx.expanded_idx_mapping, ctx.expanded_local_pos, ctx.input_ids)
            self._budget.apply(logits, rows, self._history())
        return logits

    def _history(self) -> tuple[Any, Any, Any]:
        # Read afresh each time: vLLM swaps the buffer behind `prompt_len.gpu`.
        requests = self._requests
        return requests.all_token_ids.gpu, requests.prompt_len.gpu, requests.total_len.gpu


def _masks_tokens_itself(params: Any) -> bool:
    return bool(params.bad_words or params.allowed_token_ids or params.min_tokens)
