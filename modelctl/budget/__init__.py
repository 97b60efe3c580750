"""Profiles, policy and reasoning markers, for both the command and the plugin."""
