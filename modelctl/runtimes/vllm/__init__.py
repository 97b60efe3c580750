"""vLLM: its flags, routes, metrics and log lines."""
