"""Read an existing launch, from a script, a unit, a Compose file or a config, into a server.

Each source yields `Call`s. `search` follows them through wrappers, shells and container engines
until they reach a runtime, and `conversion` turns the one chosen into a `Server`. Nothing is run.
"""
