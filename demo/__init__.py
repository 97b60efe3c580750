"""A tour of modelctl on a real small model: `make demo`."""
