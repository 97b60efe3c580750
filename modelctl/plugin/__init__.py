"""Thin adapters that vLLM loads. They import only the standard library and what vLLM brings."""
