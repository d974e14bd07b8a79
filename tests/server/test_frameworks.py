"""pydantic-ai and LangChain, unchanged, on our server."""

import pytest

from tests.server.scripted import NAME
from tests.server.test_answers import NOTE, Note

pytestmark = pytest.mark.runtimes


def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


def adding(prompt):
    call = '<call>{"name": "add", "arguments": {"a": 19, "b": 23}}</call>'
    return "It is 42." if "tool\n42" in prompt else call


def test_pydantic_ai(url, model):
    from pydantic_ai import Agent, NativeOutput
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    served = OpenAIChatModel(NAME, provider=OpenAIProvider(base_url=url, api_key="none"))
    model.say(NOTE)
    assert Agent(served, output_type=NativeOutput(Note)).run_sync("Hi").output == Note.model_validate_json(
        NOTE
    )
    model.say(f'<call>{{"name": "final_result", "arguments": {NOTE}}}</call>')
    assert Agent(served, output_type=Note).run_sync("Hi").output == Note.model_validate_json(NOTE)
    model.script = adding
    assert Agent(served, tools=[add]).run_sync("19 + 23?").output == "It is 42."


def test_langchain(url, model, monkeypatch):
    monkeypatch.setenv("LANGSMITH_TRACING", "false")
    from langchain_core.tools import tool
    from langchain_openai import ChatOpenAI

    served = ChatOpenAI(model=NAME, base_url=url, api_key="none")
    model.say(NOTE)
    assert served.with_structured_output(Note).invoke("Hi") == Note.model_validate_json(NOTE)
    model.script, with_tools = adding, served.bind_tools([add])
    called = with_tools.invoke("19 + 23?")
    chunks = with_tools.stream(["19 + 23?", called, tool(add).invoke(called.tool_calls[0])])
    assert "".join(each.content for each in chunks) == "It is 42."
