"""Predict what vLLM will allocate. Start at `planner.make_plan`, which builds an `Allocation`."""
