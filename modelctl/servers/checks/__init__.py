"""Prove a running server one layer at a time, so that a failure points at its own cause."""
