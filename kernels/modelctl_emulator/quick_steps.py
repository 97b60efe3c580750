"""Triton's interpreter pays for every call and every program, whatever their size."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import Any

import torch
import triton
from triton.runtime import interpreter


def quicken_interpreter() -> None:
    """Spare it the work that changes no result on a CPU."""
    _prepare_language_once()
    _remember_types()
    # It copies every tensor to the host and back, and they are there already.
    interpreter.GridExecutor._init_args_hst = lambda _executor, args, kwargs: (args, kwargs)
    interpreter.GridExecutor._restore_args_dev = lambda *_: None
    # Each integer operation is repeated in 64 bits, for an assertion that only a debug run makes.
    builder = interpreter.interpreter_builder
    builder.options = replace(builder.options, sanitize_overflow=False)


def _remember_types() -> None:
    """The interpreter builds a whole table of types for every argument and operation."""
    triton.language.str_to_ty = cache(triton.language.str_to_ty)
    look_up, known = interpreter._get_np_dtype, {}

    def remembered(triton_type: Any) -> Any:
        name = triton_type.scalar.name
        if name not in known:
            known[name] = look_up(triton_type)
        return known[name]

    interpreter._get_np_dtype = remembered


def _prepare_language_once() -> None:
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
