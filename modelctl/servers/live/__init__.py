"""What a launched server is doing, from its record, processes and routes."""
