"""Plan, run and guard vLLM servers. Imports nothing: vLLM's own Python loads this package too."""
