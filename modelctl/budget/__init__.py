"""Profiles, policy and reasoning markers. Standard library only."""
