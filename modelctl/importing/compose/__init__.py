"""Compose files, as Compose itself resolves them."""
