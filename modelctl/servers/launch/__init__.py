"""From a definition to a launch that is known to be valid."""
