"""A server as its owner describes it, and its file."""
