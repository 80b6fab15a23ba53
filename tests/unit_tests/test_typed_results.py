"""Typed answers, structured output, and LangChain's serialization."""

from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from typing import Literal

import pytest
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.exceptions import OutputParserException
from langchain_core.load import dumps, loads
from langchain_ollama import ChatOllama
from langchain_openai import ChatOpenAI
from pydantic import BaseModel, Field, create_model
from typing_extensions import TypedDict

from langchain_throw import MathAnswerParser, ThrowReasoner
from langchain_throw.errors import InputError
from tests.agents import Scripted

pytestmark = pytest.mark.filterwarnings("ignore::langchain_core._api.LangChainBetaWarning")


def answering(answer):
    return ThrowReasoner(llm=Scripted(reply=lambda *_: f"\\boxed{{{answer}}}"))


@pytest.mark.parametrize(
    ("answer", "value"),
    [
        (r"\frac{3}{4}", r"\frac{3}{4}"),
        (r"\frac{3}{4}", 0.75),
        (r"-\dfrac{3}{4}", Fraction(-3, 4)),
        (r"\frac34", Decimal("0.75")),
        (r"2\frac{1}{2}", 2.5),
        ("1/3", 1 / 3),
        (r"0.\overline{3}", Fraction(1, 3)),
        ("0.1", Fraction(1, 10)),
        (r"\$1,234.56", Decimal("1234.56")),
        ("0." + "123456789" * 5, Decimal("0." + "123456789" * 5)),
        ("18.00", 18),
        (r"12 \text{ hours}", 12),
        (r"25\%", 25),
        ("x = -4", -4),
        ("2^{70}", 2**70),
        (r"6.02 \times 10^{23}", 6.02e23),
        (r"2\sqrt{2}", 8**0.5),
        (r"\sqrt{16}", 4),
    ],
)
def test_an_answer_comes_in_the_type_asked_for(answer, value):
    parsed = MathAnswerParser(as_type=type(value)).invoke(f"\\boxed{{{answer}}}")
    assert (parsed, type(parsed)) == (value, type(value))


@pytest.mark.parametrize(
    ("answer", "kind"),
    [
        ("3.5", int),
        ("2.0000000000000000001", int),
        ("1/3", Decimal),
        (r"\sqrt{2}", Fraction),
        (r"\pi", Decimal),
        ("12345678901234567891", float),
        ("1e400", float),
        ("1e-400", float),
        ("9^{9^{9^9}}", int),
        *((text, float) for text in ("2, 3", "10-12", "3:45", "1/0", "2x", "3i", "Yes", "B")),
        *((text, float) for text in ("e", "4 hours 30 minutes", r"\infty", "nan", "101_2", "3 1")),
    ],
)
def test_an_answer_is_never_rounded_into_a_type(answer, kind):
    with pytest.raises(OutputParserException, match="The answer"):
        MathAnswerParser(as_type=kind).invoke(f"\\boxed{{{answer}}}")


@pytest.mark.parametrize("kind", [bool, complex, "float"])
def test_other_types_are_refused(kind):
    with pytest.raises(ValueError, match="as_type must be"):
        MathAnswerParser(as_type=kind)


class Solved(BaseModel):
    answer: Fraction
    solution: str
    confidence: float = Field(ge=0, le=1)
    trust: Literal["high", "medium", "low"]


class Plain(TypedDict):
    answer: int | float
    trust: str


@dataclass
class Exact:
    answer: Decimal | None


JSON = {"type": "object", "properties": {"answer": {"type": ["number", "null"]}, "trust": {}}}


async def test_every_kind_of_schema_is_filled():
    reasoner = answering(r"\frac{3}{4}")
    solved = await reasoner.with_structured_output(Solved).ainvoke("How much?")
    assert (solved.answer, solved.trust) == (Fraction(3, 4), "medium")
    assert solved.solution == r"\boxed{\frac{3}{4}}"
    plain = {"answer": 0.75, "trust": "medium"}
    for schema, filled in ((Plain, plain), (JSON, plain), (Exact, Exact(Decimal("0.75")))):
        structured = reasoner.with_structured_output(schema, method="json_schema")
        assert [structured.invoke("How much?")] == [*structured.stream("How much?")] == [filled]


def test_none_means_no_answer_and_not_one_of_another_type():
    assert answering("N/A").with_structured_output(Exact).invoke("How much?") == Exact(None)
    for answer, schema in (("N/A", Solved), ("1/3", Exact)):
        with pytest.raises(OutputParserException):
            answering(answer).with_structured_output(schema).invoke("How much?")


def test_include_raw_gives_the_error_beside_the_reply():
    good, bad = (
        answering(answer).with_structured_output(Solved, include_raw=True).invoke("How much?")
        for answer in ("2", "x + 1")
    )
    assert (good["parsed"].answer, good["parsing_error"]) == (2, None)
    assert (bad["raw"].text, bad["parsed"]) == (r"\boxed{x + 1}", None)
    assert isinstance(bad["parsing_error"], OutputParserException)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"answer": str, "units": (str, "m")}, "'units' cannot be filled"),
        ({"answer": list[int]}, "'answer' cannot have that type"),
        ({"confidence": int}, "'confidence' cannot have that type"),
        ({"trust": Literal["yes", "no"]}, "'trust' cannot have that type"),
        ({}, "no fields"),
    ],
)
def test_a_field_that_cannot_be_filled_is_refused_at_set_up(fields, message):
    with pytest.raises(InputError, match=message):
        ThrowReasoner().with_structured_output(create_model("Schema", **fields))


def reloaded(text, **secrets):
    allowed = [ThrowReasoner, ChatOpenAI]
    return loads(
        text, allowed_objects=allowed, valid_namespaces=["langchain_throw"], secrets_map=secrets
    )


def test_a_reasoner_survives_dumps_without_its_key():
    settings = {"n": 3, "temperature": 0, "seed": 0, "calculator": False, "system_prompt": ""}
    reasoner = ThrowReasoner(base_url="http://localhost:1", api_key="sk-secret", **settings)
    text = dumps(reasoner)
    assert "sk-secret" not in text
    assert reloaded(text).api_key is None
    assert reloaded(text, VLLM_API_KEY="sk-secret") == reasoner


def test_an_inner_model_survives_dumps_without_its_key():
    assert reloaded(dumps(ThrowReasoner(llm="ollama:qwen3"))).llm.model == "ollama:qwen3"
    text = dumps(ThrowReasoner(llm=ChatOpenAI(model="small", api_key="sk-secret")))
    assert "sk-secret" not in text
    assert reloaded(text, OPENAI_API_KEY="sk-other").llm.model.model_name == "small"


@pytest.mark.parametrize(
    "fields",
    [
        {"prm": lambda question, steps: [1.0] * len(steps)},
        {"llm": ChatOllama(model="m", client_kwargs={"headers": {"Authorization": "sk-secret"}})},
        {"llm": ChatOpenAI(model="m", api_key="k1k1", default_headers={"X-Key": "sk-secret"})},
    ],
)
def test_what_cannot_be_dumped_fails_to_load_and_is_not_dropped(fields):
    text = dumps(ThrowReasoner(**fields))
    assert "sk-secret" not in text
    with pytest.raises(NotImplementedError):
        reloaded(text)


def test_callbacks_get_no_key():
    seen = []

    class Handler(BaseCallbackHandler):
        def on_chat_model_start(self, *arguments, **keywords):
            seen.append(repr((arguments, keywords)))

    ThrowReasoner(api_key="sk-secret").invoke("1 + 1", {"callbacks": [Handler()]})
    assert "ThrowReasoner" in seen[0]
    assert "sk-secret" not in seen[0]
