"""The Triton thinking-budget kernel and its plain-Python reference."""
