"""What the official vLLM wheel needs to run on a CPU."""
