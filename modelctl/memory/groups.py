"""How vLLM sorts the layers' pages into groups, each with a block table of its own."""

from collections.abc import Callable, Hashable
from typing import NamedTuple

from modelctl.memory.releases import Rules
from modelctl.memory.units import ceil_div


class Page(NamedTuple):
    """One layer's part of a block."""

    kind: str
    window: int
    tokens: int
    size: int
    stage: int
    drafts: bool = False


Group = list[Page]


def even_groups(pages: list[Page], rules: Rules) -> list[Group]:
    """Pages of one size, in groups of one size: the smallest bucket's, unless all are close."""
    buckets = _buckets(pages)
    counts = [len(bucket) for bucket in buckets]
    if rules.aligns_to_draft:
        sizing = [b for b in buckets if not all(p.drafts and p.kind == "sliding" for p in b)]
        counts = [len(bucket) for bucket in sizing]
    group_size = max(counts) if max(counts) < 1.5 * min(counts) else min(counts)
    return [group for bucket in buckets for group in _dealt(bucket, len(bucket), group_size)]


def packed_groups(pages: list[Page]) -> list[Group]:
    """Pages of many sizes. The full-length ones stay together, and set the size of the rest."""
    buckets = _buckets(pages)
    counts = [_repeats(bucket) for bucket in buckets]
    least = max((_repeats(bucket) for bucket in buckets if bucket[0].kind == "full"), default=1)
    larger_first = range(max(counts), least - 1, -1)
    repeats = min(larger_first, key=lambda size: sum(-count % size for count in counts))
    return [
        group
        for bucket, count in zip(buckets, counts, strict=True)
        for group in _dealt(sorted(bucket, key=lambda page: page.size), count, repeats)
    ]


def packed_bound(groups: list[Group]) -> int:
    """A block's bytes, were every size of full-length page repeated as often as any page is."""
    sizes = {page.size for group in groups for page in group if page.kind == "full"}
    return sum(sizes) * max(map(_repeats, groups))


def _buckets(pages: list[Page]) -> list[Group]:
    return _split(pages, lambda page: (page.kind, page.window, page.tokens))


def _repeats(group: Group) -> int:
    return max(map(len, _split(group, lambda page: page.size)))


def _split(pages: list[Page], key: Callable[[Page], Hashable]) -> list[Group]:
    alike: dict[Hashable, Group] = {}
    for page in pages:
        alike.setdefault(key(page), []).append(page)
    return list(alike.values())


def _dealt(bucket: Group, count: int, group_size: int) -> list[Group]:
    groups = ceil_div(count, group_size)
    return [bucket[start::groups] for start in range(groups)]
