"""`nobody-sampler serve`, as a process of its own on a real model."""

import re
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager

import openai
import pytest
from pydantic import BaseModel

from nobody_sampler.cli import main
from tests.engines.servers import check_the_manual
from tests.runtimes.models import smollm2_gguf
from tests.vocabulary.gguf_files import SMOLLM2

MARA = [{"role": "user", "content": "Extract the person as JSON: Mara Olsen is 34 years old."}]


class Person(BaseModel):
    name: str
    age: int


@contextmanager
def command(*arguments):
    """A client of the command, which must end at Ctrl-C with no traceback."""
    line = [sys.executable, "-m", "nobody_sampler", "serve", "--port", "0", "--api-key", "none", *arguments]
    with subprocess.Popen(line, stderr=subprocess.PIPE, text=True) as process:
        try:
            url = next(
                found[1] for each in process.stderr if (found := re.match(r"Serving .* at (\S+)", each))
            )
            assert url.startswith("http://127.0.0.1:")
            yield openai.OpenAI(base_url=url, api_key="none", max_retries=0)
            process.send_signal(signal.SIGINT)
            assert "Traceback" not in process.communicate(timeout=60)[1]
        finally:
            process.kill()


def check_answers(client, model):
    assert [each.id for each in client.models.list()] == [model]
    reply = client.chat.completions.parse(model=model, messages=MARA, response_format=Person, temperature=0)
    assert reply.choices[0].message.parsed == Person(name="Mara Olsen", age=34)
    counted = client.completions.create(model=model, prompt="one, two, three,", temperature=0, max_tokens=2)
    assert (counted.choices[0].text, counted.choices[0].finish_reason) == (" four,", "length")
    fields = {"model": model, "prompt": "A word:", "temperature": 9, "top_p": 1, "max_tokens": 6}
    assert len({client.completions.create(**fields).choices[0].text for _ in range(3)}) > 1


def test_a_transformers_model():
    import transformers  # noqa: F401 - so that a run without it leaves this test out

    with command("--preset", "chat") as client:
        check_answers(client, SMOLLM2)
        check_the_manual("One machine", str(client.base_url).removesuffix("/v1/"), name=SMOLLM2)
        stream = client.completions.create(
            model=SMOLLM2, prompt="1, 2,", stream=True, extra_body={"ignore_eos": 1}
        )
        next(stream)  # it is under way at Ctrl-C


@pytest.mark.runtimes
def test_a_gguf_file():
    with command("--model", str(smollm2_gguf())) as client:
        check_answers(client, str(smollm2_gguf()))


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "192.0.2.1", "localhost.example"])
@pytest.mark.parametrize("key", [[], ["--api-key", ""]])
def test_another_host_needs_a_key(host, key, capsys, monkeypatch):
    monkeypatch.delenv("NOBODY_SAMPLER_API_KEY", raising=False)
    monkeypatch.setattr(socket, "create_server", lambda *_, **__: pytest.fail("It would listen."))
    with pytest.raises(SystemExit, match="1"):
        main(["serve", "--host", host, *key])
    assert "Give --api-key too" in capsys.readouterr().err


def test_a_port_in_use_is_refused_before_the_model_loads(capsys):
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(SystemExit, match="1"):
        main(["serve", "--port", str(taken.getsockname()[1])])
    assert (said := capsys.readouterr().err).count("Cannot listen") == 1 and "Loading" not in said


def test_an_unknown_tool_format_is_refused_before_the_model_loads(capsys):
    with pytest.raises(SystemExit, match="1"):
        main(["serve", "--port", "0", "--tool-format", "hermez"])
    assert "Did you mean 'hermes'" in capsys.readouterr().err
