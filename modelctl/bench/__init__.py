"""Measuring a running server with vLLM's own load generator, and the budget kernel on a card."""
