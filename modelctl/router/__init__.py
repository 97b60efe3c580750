"""One address for every server: it holds requests through restarts, and wakes what sleeps."""
