"""Triton's interpreter pays for every call and every program, whatever their size."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch
import triton
from triton.runtime import interpreter


def prepare_language_once() -> None:
    """The interpreter rebinds all of `triton.language` for each call, in case one is compiled."""
    rebind = interpreter._patch_lang

    @cache
    def rebind_for_good(function: Callable[..., Any]) -> Any:
        rebind(function)
        return interpreter._LangPatchScope()  # Empty, so that leaving it undoes nothing.

    interpreter._patch_lang = rebind_for_good


class OneProgramPerRow:
    """Launch vLLM's sampling kernel on whole rows of logits, not on blocks of 1,024.

    Its noise depends on the token, not on the block, so it samples the same tokens.
    """

    def __init__(self, kernel: Any) -> None:
        self._kernel = kernel

    def __getitem__(self, grid: tuple[int, int]) -> Callable[..., None]:
        return partial(self._launch, *grid)

    def _launch(self, rows: int, blocks: int, *args: Any, **constants: Any) -> None:
        # vLLM goes on to pick the best of all blocks, and only the first will be written.
        args[self._kernel.arg_names.index("local_max_ptr")].fill_(-torch.inf)
        constants["BLOCK_SIZE"] *= triton.next_power_of_2(blocks)
        self._kernel[rows, 1](*args, **constants)
