"""What starts, stops and clears a server, under its lock and its guard."""
