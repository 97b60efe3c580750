"""What differs between vLLM and SGLang: flags, routes, metric names and log lines."""
