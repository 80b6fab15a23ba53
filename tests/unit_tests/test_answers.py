"""The cases in answer_cases.jsonl, and those below, are model-labelled."""

import json
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import permutations
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from langchain_throw.answers import extract_answer, helper_client, same_answer
from langchain_throw.answers.assumptions import answer_to
from langchain_throw.answers.choices import choices_in
from langchain_throw.answers.extraction import DECLINED
from langchain_throw.answers.voting import canonical_answers
from langchain_throw.evaluation.columns import Problem
from langchain_throw.evaluation.recordings import Pool, Sample
from langchain_throw.evaluation.records import is_right
from langchain_throw.evaluation.replay import replay_pool
from langchain_throw.search.baselines import SampleAndSelect
from langchain_throw.search.selection import Vote

CASES = [
    json.loads(line)
    for name in ("answer_cases.jsonl", "reported_answer_cases.jsonl")
    for line in Path(__file__).with_name(name).read_text("utf-8").splitlines()
]
SAME = [
    (r"\frac{1}{2^{80}}", "2^{-80}"),
    ("k=3,4,5", "k=5,4,3"),
    ("P=(0,2.5)", r"(0,\frac{5}{2})"),
    (r"\pm 17", "17, -17"),
    ("2x-y+7=0", "y=2x+7"),
    ("2x-y+7=0", "4x-2y=-14"),
    ("x=5", "5"),
    ("f(x)=2x", "2x"),
    ("x < 2", r"(-\infty, 2)"),
    (r"1 \le x < 3", "[1,3)"),
    ("x > 2", "2 < x"),
    (r"x \in (1,2) \cup (3,4)", r"(3,4)\cup(1,2)"),
    ("-2 1/2", "-2.5"),
    (r"1\frac{3}{4}", "1.75"),
    ("1 3/4", r"\sqrt{49/16}"),
    (r"0.1\overline{6}", "1/6"),
    ("0.333333", r"\frac{1}{3}"),
    ("1e-7", "0.0000001"),
    (r"1.5\times10^{-9}", "1.5e-9"),
    ("2.5 million", "2,500,000"),
    (r"5\text{ million dollars}", "5000000"),
    (r"10,\!000", "10{,}000"),
    (r"50\%", "0.5"),
    ("50%", "50"),
    ("12.5 percent", r"12.5\%"),
    ("60 miles per hour", "60"),
    (r"4\pi \text{ cm}^2", "4π"),
    ("2√2", r"\sqrt8"),
    (r"4:30 \text{ p.m.}", "16:30"),
    ("4 pm", "4:00 PM"),
    ("3:4", r"\frac34"),
    (r"\text{Evelyn}", "evelyn"),
    (r"\text{(C)}", "C"),
    ("(x+1)^2", "x^2+2x+1"),
    ("3+2i", "2i+3"),
    (r"\begin{pmatrix} 1/2 \\ 2 \end{pmatrix}", r"\begin{pmatrix}0.5\\2\end{pmatrix}"),
    ("9^{9^{9^9}}", "9^{9^{9^{9}}}"),
    ("x=1, y=2", "y=2, x=1"),
    ("x = 2 or x = 3", "3, 2"),
    ("31.5 m^2, 23.4 m", "31.5 and 23.4"),
    (r"31.5 \text{ m}^2 \text{ and } 23.4 \text{ m}", "31.5, 23.4"),
    ("60 mph", "60 miles per hour"),
    ("5 square meters", r"5 \text{ m}^2"),
    ("4 hours and 30 minutes", "4 hr 30 min"),
    ("10-15", "10 to 15"),
    ("101_2", "101"),
    ("No", "no"),
    ("C) 29", "29"),
    ("2*sqrt(3)", r"\sqrt{12}"),
]
DIFFERENT = [
    (r"\frac{x}{2^{80}}", r"\frac{x}{2^{81}}"),
    ("10^{-30}", "0"),
    (r"1.5\times10^{-9}", r"2.5\times10^{-9}"),
    ("0.0000001", "0"),
    ("2^{100}", "2^{100}+1"),
    (r"(1, 10^{-20})", r"(1, 10^{-21})"),
    ("0.33", "1/3"),
    ("x=1,2", "x=1,3"),
    ("A=(1,2,3)", "A=(1,2,4)"),
    ("(2,2)", "(3,3)"),
    ("x=1", "y=1"),
    ("x=1, y=2", "x=2, y=1"),
    ("x+y=1", "x-y=1"),
    ("x+y=1", "1"),
    ("x+y<1", "x-y<1"),
    (r"1\pm\sqrt2", r"1+\sqrt2"),
    ("x > 2", r"x \ge 2"),
    ("[1,2)", "(1,2)"),
    ("3:00", "5:00"),
    ("2:30", "1:15"),
    ("4:30 am", "4:30 pm"),
    ("1/0", "2/0"),
    ("2 3", "5"),
    ("5 million", "5"),
    ("2 thirds", "2"),
    ("2x+3h", "2x+3"),
    ("2 or 3", "2"),
    ("listen", "silent"),
    ("5 m", "5 m^2"),
    ("5 km north", "5 km south"),
    ("10% increase", "10% decrease"),
    ("20°C", "20°F"),
    ("€5", "$5"),
    ("B) 29", "C) 29"),
    ("3 apples and 4 pears", "3 pears and 4 apples"),
    ("(10^{10})!", "1"),
    ("2^{2^{40}}", "2^{2^{41}}"),
    ("", ""),
    ("1" * 5000, "1" * 4999),
]
COMPARISONS = [
    *((case["a"], case["b"], case["same"]) for case in CASES if case["kind"] == "compare"),
    *((a, b, True) for a, b in SAME),
    *((a, b, False) for a, b in DIFFERENT),
]
EXTRACTIONS = [
    *((c["text"], c["answer"]) for c in CASES if c["kind"] == "extract" and "or_none" not in c),
    ("Area: \\boxed{12}\nPerimeter: \\boxed{14}", "12, 14"),
    (r"Each has \boxed{4}, so the 3 have 3 * 4 = \boxed{12}.", None),
    (r"\boxed{4} and \boxed{9}. The final answer is \boxed{13}.", "13"),
    (r"\boxed{3}. Wait, that is wrong. The answer is 4.", "4"),
    (r"\boxed{3}. Wait, that is wrong.", None),
    (r"The price is not given. \boxed{\text{N/A}}", None),
    (r"\boxed{\text{Cannot be determined}}", None),
    ("342 / 2,5 = 136,8 km/h\n\\boxed{136,80}", "136.80"),
    (r"The roots are \boxed{2,3}", "2,3"),
    ("Thinking opened by the template: \\boxed{1}</think>I cannot say.", None),
    ('```json\n{"final_answer": 12.50}\n```', "12.50"),
    ('{"answer": null, "reasoning": "The answer is 3?"}', None),
    ("Answer: Yes, 91 is a multiple of 7.", "Yes"),
    ("Answer: 91 is a prime number.", None),
    ("Answer: He has no money left after 4 days.", None),
    ("The answer is 3 apples and 4 pears.", "3 apples and 4 pears"),
    ("The answer is 5 less than the total.", None),
    ("The answer is 12. Or rather, the answer is between 3 and 4.", None),
    ("The answer is (B) 29.", "B"),
    ("The answer is obvious.", None),
    ("The answer is Correct.", None),
    ("The answer is 9 below zero.", None),
    ("Answer: 1. Add the apples.\n2. Halve them.", None),
    ("The answers are:\n- 4\n- 9", None),
    ("Q: What is 2 + 2?\nA: 4\nQ: And 3 + 3?", None),
    ("#### 378\nThe answer is: 378", "378"),
    (r"\boxed{\{1, 2\}}", r"\{1, 2\}"),
    (r"\boxed{3}, no wait: \boxed{4", None),
    (r"$\boxed 7$", "7"),
    ("**Answer:** -3.5", "-3.5"),
    ("**Final Answer: $1,200**", "1200"),
    ("### Final Answer\n42", "42"),
    ("The answer is:\n\\[\n\\frac{1}{2}\n\\]", r"\frac{1}{2}"),
    (r"The final answer is $2\sqrt{3}$. I hope it is correct.", r"2\sqrt{3}"),
    (r"The answer is \(x^2+1\) for all x.", "x^2+1"),
    ("The answer is 6 * 3 = 18.", "18"),
    ("The answer is 1 3/4 cups.", "1 3/4"),
    ("The answer is $2.5 million.", "2.5 million"),
    ("The answer is: 4:00 pm", "4:00 pm"),
    ("The answer is: Evelyn", "Evelyn"),
    ("The answer is: (3, 4)", "(3, 4)"),
    ("We add them.\nTherefore, she has $18 left.", None),
    ("64 - 58 = 6\n\nMarina has 6 more ounces than Lazlo.", None),
    ("x = 200 seconds\n\nSo, it takes 200 seconds to eat 800 pieces.", None),
    (r"\boxed{40 \text{ minutes}}", "40"),
    ("3 * 4 = 12\nNext, we multiply 12 by 5.", None),
    ("First, 3 * 4 = 12.", None),
    ("So we multiply by 3.", None),
    ("The answer is below.", None),
    ("The answer is not 5.", None),
    ("The answer is between 3 and 4 apples.", None),
    (r"The answer is 2\pi or so units", None),
    ("The answer is", None),
    ("She has 3 apples and buys 4 more.", None),
    ("So she buys 3 bags of 4 apples.", None),
    ("#### 1. Add the apples\nWe get 7 and then", None),
]


@pytest.mark.parametrize(("a", "b", "same"), COMPARISONS, ids=lambda value: str(value)[:30])
def test_compare(a, b, same):
    assert same_answer(a, b) is same
    assert same_answer(b, a) is same


@pytest.mark.parametrize(("text", "answer"), EXTRACTIONS)
def test_extract(text, answer):
    assert extract_answer(text) == answer


def test_threads_get_the_same_verdicts():
    helper_client._cached_verdict.cache_clear()
    with ThreadPoolExecutor(8) as pool:
        verdicts = list(pool.map(lambda case: same_answer(*case[:2]), COMPARISONS[:30]))
    assert verdicts == [same for *_, same in COMPARISONS[:30]]


@given(st.fractions(), st.fractions())
def test_plain_numbers_need_no_helper(x, y):
    calls = helper_client._cached_verdict.cache_info()
    latex = rf"{'-' * (y < 0)}\frac{{{abs(y.numerator)}}}{{{y.denominator}}}"
    assert same_answer(str(x), latex) is (x == y)
    assert helper_client._cached_verdict.cache_info() == calls


def test_an_endless_comparison_is_stopped_and_the_next_one_works():
    assert not same_answer(r"\binom{10^{12}}{10^{11}} + (99999!)^{99999}", "3")
    assert same_answer("x + 7", "7 + x")


def test_a_script_with_no_main_guard_runs_once(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "from langchain_throw.answers import same_answer\nprint(same_answer('2^3', '8'))"
    )
    run = subprocess.run([sys.executable, script], capture_output=True, text=True, check=True)
    assert (run.stdout, run.stderr) == ("True\n", "")


FRAGMENTS = [r"\boxed", "{", "}", "The answer is ", "#### ", "So ", *"$*=\n\\.,1 x/-"]


@given(st.lists(st.sampled_from(FRAGMENTS), max_size=20).map("".join))
def test_an_extracted_answer_is_never_empty(text):
    assert extract_answer(text) != ""


@pytest.mark.parametrize("case", [c for c in CASES if c.get("or_none")], ids=lambda c: c["fault"])
def test_an_answer_that_is_hard_to_read_is_right_or_none(case):
    answer = extract_answer(case["text"])
    assert answer is None or same_answer(answer, case["answer"])


@pytest.mark.parametrize("answers", [("50%", "0.5", "50"), ("5 hours", "5", "5 minutes")])
def test_a_vote_does_not_depend_on_its_order(answers):
    groupings = set()
    for order in permutations(answers):
        votes = canonical_answers(order)
        assert sorted(Counter(map(votes.get, order)).values()) == [1, 2]
        groupings.add(frozenset((a, b) for a in order for b in order if votes[a] == votes[b]))
    assert len(groupings) == 1


@pytest.mark.parametrize(
    "choices",
    [
        "A) 6 B) 7.5 C) 14",
        "(A) 6, (B) 7.5, or (C) 14?",
        "\nA. 6\nB. 7.5\nC. 14\nExplain.",
        "\r\nA: 6\r\nB: 7.5\r\nC: 14\r\n",
        r"$\textbf{(A) }6\qquad\textbf{(B) }7.5\qquad\textbf{(C) }14$",
        r"$\text{(A)}\ 6 \quad \text{(B)}\ 7.5 \quad \text{(C)}\ 14 $",
    ],
)
def test_a_choice_is_the_same_by_its_letter_and_by_its_value(choices):
    question = f"If P(A) = 0.2, what is x? {choices}"
    assert choices_in(question) == {"A": "6", "B": "7.5", "C": "14"}
    texts = [rf"\boxed{{{each}}}" for each in ("6", r"\text{(B)}", "15/2", "C")]
    samples = [Sample(steps=[text], scores=[1], step_tokens=[4]) for text in texts]
    vote = SampleAndSelect(4, Vote(weighted=False), early_stop=False)
    result = replay_pool(Pool(0, Problem(question, "B"), samples), vote)
    assert [branch.vote for branch in result.branches] == ["6", "(B)", "(B)", "C"]
    assert result.answer == "(B)"
    for expected in ("B", "7.5"):
        grades = [is_right(each, Problem(question, expected)) for each in ("B", "7.5", "C", "14")]
        assert grades == [True, True, False, False]


@pytest.mark.parametrize(
    "question", ["P(A) = 1 and P(B) = 2", "Plan B) costs 3", "f(x, A) g(y, C)"]
)
def test_other_letters_are_no_choices(question):
    assert choices_in(question) == {}


def test_a_helper_that_is_killed_leaves_no_false_verdict(monkeypatch):
    assert same_answer("y + 1", "1 + y")
    read_line = helper_client._read_line

    def die_when_asked(process):
        line = read_line(process)
        return line if line == "ready\n" else ""

    with monkeypatch.context() as patch:
        patch.setattr(helper_client, "_read_line", die_when_asked)
        assert not same_answer("y + 2", "2 + y")
    assert same_answer("y + 2", "2 + y")


@pytest.mark.parametrize(
    ("question", "solution", "answer"),
    [
        ("How long is 240 km?", r"Assuming a speed of 80 km/h, it takes \boxed{3}", DECLINED),
        ("240 km at 80 km/h?", r"Assuming a speed of 80 km/h, it takes \boxed{3}", "3"),
        ("Up 10%, down 10%?", r"Assume the price is 100. It ends at \boxed{99}", "99"),
        ("Hi there!", r"Example: 2 * 7 = 14. \boxed{14}", DECLINED),
        ("Hi there! Twice seven?", r"2 * 7 = 14. \boxed{14}", "14"),
        ("How fast?", r"Suppose the speed is 2v. Then \boxed{5}", "5"),
    ],
)
def test_a_made_up_value_gives_no_answer(question, solution, answer):
    assert answer_to(question, solution) == answer
