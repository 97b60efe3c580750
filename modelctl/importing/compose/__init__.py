"""Compose files, by the rules of the Compose Specification."""
