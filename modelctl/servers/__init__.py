"""A server's definition, launch command, lifecycle and guard."""
