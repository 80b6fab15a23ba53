"""Group equal answers, in a way that the order in which they came cannot change."""

from collections import Counter
from collections.abc import Sequence
from itertools import starmap

from langchain_throw.answers.choices import choices_in, with_value
from langchain_throw.answers.comparison import same_answer
from langchain_throw.answers.extraction import DECLINED, bare_answer


def canonical_answers(marked: Sequence[str], question: str = "") -> dict[str, str]:
    """For each answer, the one that stands for its group: the first given, without its unit.

    Equality is not transitive: 50% equals 0.5 and 50, and 5 equals 5 hours and 5 minutes. So an
    answer joins a group only if it equals every member, and the commonest answers go first.
    """
    counts, choices = Counter(marked), choices_in(question)

    def are_equal(a: str, b: str) -> bool:
        readings = {(a, b), (with_value(a, choices), with_value(b, choices))}
        return any(starmap(same_answer, readings))

    groups: list[list[str]] = []
    for answer in sorted(counts.keys() - {DECLINED}, key=lambda each: (-counts[each], each)):
        group = next((g for g in groups if all(are_equal(answer, other) for other in g)), None)
        if group is None:
            groups.append(group := [])
        group.append(answer)
    firsts = [min(group, key=marked.index) for group in groups]
    spellings = Counter(map(bare_answer, firsts))
    return {DECLINED: DECLINED} | {
        # Rivals that differ in their units alone keep them.
        answer: bare_answer(first) if spellings[bare_answer(first)] == 1 else first
        for first, group in zip(firsts, groups, strict=True)
        for answer in group
    }
