"""Stop ids that people copy from one model's recipe into another's."""

# Each family's end-of-text and end-of-turn ids, from its generation config. Families whose ids are
# small are left out, since a small id says nothing about where it came from.
FAMILIES = {
    "Llama": {128001, 128008, 128009, 200001, 200007, 200008},
    "Qwen": {151643, 151645, 248044, 248046},
    "gpt-oss": {199999, 200002, 200012},
}


def family_of(token_id: int) -> str | None:
    return next((family for family, ids in FAMILIES.items() if token_id in ids), None)


def foreign_family(token_id: int, model: str, eos_ids: list[int]) -> str | None:
    """The family that `token_id` ends a turn in, if this model is known not to be of it."""
    family = family_of(token_id)
    if family is None:
        return None
    if eos_ids:
        # Special tokens sit together, so an id far from every EOS id is from another vocabulary.
        return family if all(abs(token_id - eos_id) > 256 for eos_id in eos_ids) else None
    named = [name for name in FAMILIES if name.lower() in model.lower()]
    return family if named and family not in named else None
