"""Read an existing launch of vLLM, from a Compose file, a unit or a script, into a server.

Each source yields `Call`s. `search` follows them through wrappers, shells and container engines
until they reach vLLM, and `conversion` turns the chosen one into a `Server`. Nothing is run.
"""
