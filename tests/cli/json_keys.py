"""Holding real --json output to the reference."""

import re

from scripts.reference import json_keys

# Their keys are data, or are documented under another verb.
FREE_FORM = {
    *("basis", "efforts", "endings", "env", "facts", "flags"),
    *("phase_seconds", "plan", "requests_by_key", "settings", "set", "default"),
}


def assert_documented(verb, result, *, absent=""):
    """`absent` names the documented keys that this form of the command leaves out."""
    groups = json_keys(verb)
    top = {key for group in groups for key in group.split()}
    assert not (differing := set(result) ^ (top - set(absent.split()))), differing
    mentioned = set(re.findall(r"`(\w+)`", " ".join(groups.values())))
    assert not (undocumented := set(_all_keys(result)) - top - mentioned), undocumented


def _all_keys(value):
    if isinstance(value, list):
        for item in value:
            yield from _all_keys(item)
    elif isinstance(value, dict):
        for key, item in value.items():
            yield key
            yield from () if key in FREE_FORM else _all_keys(item)
