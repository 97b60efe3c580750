"""The servers as /v1/models lists them."""

from typing import Any

from modelctl.router.catalog import Entry


def models(entries: list[Entry], *, anthropic: bool) -> dict[str, Any]:
    data = [model(entry, anthropic=anthropic) for entry in entries]
    if not anthropic:
        return {"object": "list", "data": data}
    first, last = (entries[0].name, entries[-1].name) if entries else (None, None)
    return {"data": data, "has_more": False, "first_id": first, "last_id": last}


def model(entry: Entry, *, anthropic: bool) -> dict[str, Any]:
    # Both APIs require a date of release, and Anthropic's names the epoch for one that is unknown.
    if anthropic:
        unknown = "1970-01-01T00:00:00Z"
        return {
            "id": entry.name,
            "type": "model",
            "display_name": entry.name,
            "created_at": unknown,
        }
    return {"id": entry.name, "object": "model", "created": 0, "owned_by": "modelctl"}
