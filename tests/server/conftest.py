import openai
import pytest

from tests.server.scripted import Scripted, serving


@pytest.fixture(scope="module")
def served():
    model = Scripted()
    with serving(model) as url:
        yield model, url


@pytest.fixture
def model(served):
    served[0].say("Hello")
    yield served[0]
    served[0].may_run.set()


@pytest.fixture
def url(served, model):
    return served[1]


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.setenv(name, "127.0.0.1")


@pytest.fixture
def client(url):
    with openai.OpenAI(base_url=url, api_key="none", max_retries=0, timeout=60) as client:
        yield client
