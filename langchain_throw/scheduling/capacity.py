"""Share KV memory so that the oldest search can always run to its end.

Room for one search's worst case is kept aside. The younger ones share the rest, and wait when it
is full. Reserving every search's worst case would waste most of the memory, since few solutions
come near `max_tokens`.
"""

from collections.abc import Sequence

from langchain_throw.scheduling.search import Search

# Searches start empty. Counting them as that would admit many, only for all of them to stall.
_EXPECTED_SHARE = 0.25


def may_start(search: Search, running: Sequence[Search]) -> bool:
    if not running:
        return True
    if sum(each.running_branches for each in running) >= search.job.max_branches:
        return False
    searches = [*running, search]
    return sum(map(_expected_bytes, searches[1:])) <= _shared_bytes(searches)


def may_grow(running: Sequence[Search]) -> Sequence[Search]:
    """Those of the searches, oldest first, that may sample now."""
    if len(running) > 1 and sum(each.held_bytes for each in running[1:]) > _shared_bytes(running):
        return running[:1]
    return running


def _shared_bytes(searches: Sequence[Search]) -> float:
    return min(each.job.kv_budget for each in searches) - max(map(_worst_bytes, searches))


def _expected_bytes(search: Search) -> float:
    job = search.job
    return max(search.held_bytes, _EXPECTED_SHARE * job.worst_bytes(job.strategy.width))


def _worst_bytes(search: Search) -> float:
    job = search.job
    return job.worst_bytes(job.most_branches if job.samples_ahead else job.strategy.width)
