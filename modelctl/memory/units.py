"""Sizes and the rounding that allocators do."""

MIB = 2**20
GIB = 2**30

FLOAT_BYTES = {"half": 2, "float16": 2, "bfloat16": 2, "float": 4, "float32": 4}


def ceil_div(amount: int, step: int) -> int:
    return -(-amount // step)


def round_up(amount: int, step: int) -> int:
    return ceil_div(amount, step) * step
