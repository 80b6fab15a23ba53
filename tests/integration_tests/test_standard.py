"""LangChain's standard suites, on a real small model."""

import pytest
from langchain_tests import integration_tests, unit_tests

from langchain_throw import ThrowReasoner, create_math_tool
from tests.checkpoints import SMALL_MODEL

FIELDS = {"model": SMALL_MODEL, "n": 2, "max_tokens": 12, "stage1_tokens": 6, "seed": 0}


@pytest.fixture(scope="module", autouse=True)
def _loaded():
    with ThrowReasoner(**FIELDS) as reasoner:
        reasoner.invoke("Hello")
        yield


class ChatModel:
    chat_model_class = ThrowReasoner
    chat_model_params = FIELDS
    has_tool_calling = False
    # The suites' schemas ask for jokes and people, which `with_structured_output` must refuse.
    has_structured_output = False
    model_override_value = "HuggingFaceTB/SmolLM2-360M-Instruct"


class Tool:
    @property
    def tool_constructor(self):
        return create_math_tool(ThrowReasoner(**FIELDS))

    @property
    def tool_invoke_params_example(self):
        return {"problem": "What is 3 + 4?"}


class TestChatModelUnit(ChatModel, unit_tests.ChatModelUnitTests):
    @property
    def chat_model_params(self):
        return {"model": SMALL_MODEL}

    @pytest.mark.xfail(reason="It loads only LangChain's own classes; see test_typed_results.")
    def test_serdes(self, model, snapshot):
        super().test_serdes(model, snapshot)


class TestChatModelIntegration(ChatModel, integration_tests.ChatModelIntegrationTests):
    pass


class TestToolUnit(Tool, unit_tests.ToolsUnitTests):
    pass


class TestToolIntegration(Tool, integration_tests.ToolsIntegrationTests):
    pass
