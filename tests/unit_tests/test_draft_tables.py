"""The table of a model's habits, which makes drafts better and changes no token."""

import gzip

import pytest

from langchain_throw import ThrowReasoner
from langchain_throw.config.plan import Plan
from langchain_throw.config.presets import SMOL3
from langchain_throw.errors import InputError, ModelLoadError
from langchain_throw.policies.draft_tables import DraftTable
from langchain_throw.policies.local import LocalPolicy


def test_a_habit_is_what_recurs_across_problems():
    table = DraftTable.count([[[1, 2, 3], [7, 8], [7, 8]], [[1, 2, 3]], [[9, 2, 4]]])
    assert table.followers((5, 7)) == []
    assert table.followers((2,)) == [(3, 0.33), (4, 0.17)]
    assert table.followers((5, 1, 2)) == [(3, 0.6), (4, 0.1)]


def test_a_table_saves_passes_and_changes_no_token(reasoner, tmp_path, monkeypatch):
    rounds, advance = [], LocalPolicy.advance

    def recording(policy, limits):
        rounds.append(tokens := advance(policy, limits))
        return tokens

    def solve(**settings):
        rounds.clear()
        reasoner.invoke("?", n=1, max_tokens=40, **settings)
        return [token.id for tokens in rounds for _, token in tokens], len(rounds)

    monkeypatch.setattr(LocalPolicy, "advance", recording)
    ids, plain_rounds = solve()
    for _ in range(2):  # A table may replace a table.
        DraftTable.count([[ids]] * 9).save(tmp_path / "table")
    drafted_ids, drafted_rounds = solve(drafts=tmp_path / "table")
    assert drafted_ids == ids
    assert drafted_rounds < plain_rounds / 2


def test_a_table_that_cannot_be_used_is_refused(reasoner, tmp_path):
    DraftTable({(1,): [(10**6, 0.5)]}).save(other := tmp_path / "other")
    (cut := tmp_path / "cut").write_bytes(other.read_bytes()[:-9])
    (notes := tmp_path / "notes.gz").write_bytes(gzip.compress(b"[]"))
    for path in (other, cut, notes, tmp_path / "missing"):
        with pytest.raises(ModelLoadError, match="cannot be used"):
            reasoner.invoke("?", drafts=path)
    with pytest.raises(InputError, match="not a table"):
        DraftTable({}).save(notes)


def test_the_shipped_table_goes_with_its_own_model_only(tiny):
    assert len(DraftTable.load(SMOL3.drafts, 128_256).runs) > 1000
    assert Plan.of(ThrowReasoner()).drafts == SMOL3.drafts
    assert not Plan.of(ThrowReasoner(preset="smol3", model=tiny)).drafts
    assert not Plan.of(ThrowReasoner(drafts="")).drafts
