"""Launching from a container image, with Docker or Podman."""
