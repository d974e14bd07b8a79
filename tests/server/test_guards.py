"""What our server refuses, and what it does when clients wait or leave."""

import http.client
import json
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from urllib.parse import urlsplit

import openai
import pytest

from nobody_sampler.server import app
from tests.server.scripted import NAME, Scripted, serving

HI = {"model": NAME, "messages": [{"role": "user", "content": "Hi"}]}


def sent(url, body=HI, path="/chat/completions", method="POST", **headers):
    """A connection on which a request has been sent."""
    connection = http.client.HTTPConnection(urlsplit(url).netloc, timeout=60)
    connection.request(method, f"/v1{path}", json.dumps(body) if isinstance(body, dict) else body, headers)
    return connection


def answered(connection):
    with closing(connection):
        response = connection.getresponse()
        return response.status, json.loads(response.read())


def until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


@pytest.mark.parametrize(
    "fields, param, message",
    [
        ({"messages": None}, "messages", "Hello"),
        ({"messages": []}, "messages", "Hello"),
        ({"messages": [{"role": "usr", "content": ""}]}, "messages[0].role", "not a role"),
        (
            {"messages": [{"role": "user", "content": [{"type": "image_url"}]}]},
            "messages[0].content[0]",
            "images",
        ),
        ({"messages": [{"role": "user", "content": "\ud800"}]}, "messages[0].content", "surrogate"),
        ({"n": 0}, "n", "choices"),
        ({"stream": "yes"}, "stream", "yes"),
        ({"max_tokens": 0}, "max_tokens", "1 or more"),
        ({"top_logprobs": 21}, "top_logprobs", "0 to 20"),
        ({"temperature": "hot"}, "temperature", "hot"),
        ({"logit_bias": {"999": 1}}, None, "outside the vocabulary"),
        ({"preset": "chta"}, None, "Did you mean 'chat'"),
        ({"preset": 7}, "preset", "not a preset"),
        ({"preset": "json", "regex": "a"}, None, "each hold a constraint"),
        ({"regex": "a+", "stop": "a"}, "stop_strings", "cut a constrained text off"),
        ({"regex": r"(a)\1", "stream": True}, None, "backreference"),
        ({"tool_choice": "required"}, None, "tool"),
        ({"functions": [{"name": "f"}]}, "functions", "Use tools"),
        ({"continue_final_message": True}, "continue_final_message", "no reply"),
        ({"chat_template_kwargs": {"chat_template": "x"}}, None, "sets chat_template itself"),
    ],
)
def test_bad_input_gets_our_message_in_openais_shape(fields, param, message, url):
    status, body = answered(sent(url, HI | fields))
    assert (status, body["error"]["type"]) == (400, "invalid_request_error")
    assert message in body["error"]["message"] and param in (None, body["error"]["param"])


@pytest.mark.parametrize("body", [b"", b"{", b"[]", b"\xff", b"[" * 100_000], ids=range(5))
def test_a_body_that_is_no_json_object(body, url):
    status, body = answered(sent(url, body))
    assert status == 400 and "Send an object" in body["error"]["message"]


@pytest.mark.parametrize("prompt", [None, [], 7, [999], [-1], [["a"]], [1.5], {"a": 1}, ""], ids=str)
def test_a_bad_raw_prompt(prompt, url):
    status, body = answered(sent(url, {"prompt": prompt}, "/completions"))
    assert status == 400 and body["error"]["param"].startswith("prompt")


def test_a_request_cannot_name_a_file_or_another_model(url, tmp_path):
    (file := tmp_path / "own.yaml").write_text("constraint: {regex: secret}")
    for preset in str(file), {"extends": str(file)}, {"constraint": {"json_schema": {"file": str(file)}}}:
        assert "secret" not in json.dumps(answered(sent(url, HI | {"preset": preset, "max_tokens": 9})))
    assert answered(sent(url, HI | {"preset": str(file)}))[0] == 400
    status, body = answered(sent(url, HI | {"model": str(tmp_path)}))
    assert status == 404 and f"Ask for {NAME!r}" in body["error"]["message"]
    assert answered(sent(url, HI, "/responses"))[0] == 404


def test_a_full_context_has_openais_code():
    with serving(Scripted(), context_size=10) as url:
        assert answered(sent(url))[1]["error"]["code"] == "context_length_exceeded"


@pytest.mark.parametrize("method, path", [("GET", "/models"), ("POST", "/chat/completions")])
def test_a_foreign_host_or_origin_is_refused(method, path, url, model):
    passes = model.passes
    for host in "site.example", "localhost.example", "127.0.0.1.example:80", "":
        assert answered(sent(url, HI, path, method, Host=host))[0] == 403
    for origin in "https://site.example", "http://localhost.example", "null":
        assert answered(sent(url, HI, path, method, Origin=origin))[0] == 403
    assert model.passes == passes
    for host in "localhost:8000", "LOCALHOST", "[::1]:80":
        assert answered(sent(url, HI, path, method, Host=host, Origin="http://localhost:3000"))[0] == 200


def test_a_key_is_asked_for_and_opens_other_names():
    with serving(Scripted(), api_key="sesame", any_host=True) as url:
        with pytest.raises(openai.AuthenticationError):
            openai.OpenAI(base_url=url, api_key="sesam").models.list()
        assert answered(sent(url))[0] == answered(sent(url, Authorization="Bearer é"))[0] == 401
        assert answered(sent(url, Authorization="Bearer sesame", Host="desk.example"))[0] == 200
        assert answered(sent(url, Authorization="Bearer sesame", Origin="https://site.example"))[0] == 403


def test_a_large_body_is_refused_before_it_is_read(url, monkeypatch):
    assert answered(sent(url, None, **{"Content-Length": str(app.MOST_BODY_BYTES + 1)}))[0] == 413
    monkeypatch.setattr(app, "MOST_BODY_BYTES", 100)
    assert answered(sent(url, iter([b" " * 60] * 2)))[0] == 413


def test_a_full_queue_refuses_at_once_and_those_who_leave_it_never_run(url, model, monkeypatch):
    monkeypatch.setattr(app, "MOST_REQUESTS", 3)
    model.may_run.clear()
    passes, staying = model.passes, sent(url)
    until(lambda: model.passes > passes)
    leaving = [sent(url), sent(url)]
    until(lambda: answered(sent(url, b""))[0] == 429)
    assert answered(sent(url, None, "/models", "GET"))[0] == 200
    for each in leaving:
        each.close()
    monkeypatch.setattr(app, "MOST_REQUESTS", 2)
    until(lambda: answered(sent(url, b""))[0] == 400)
    model.may_run.set()
    assert answered(staying)[0] == answered(sent(url))[0] == 200
    assert model.passes == passes + 2 * len("Hello.")


@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_leaves_stops_its_generation(stream, url, model):
    model.script = lambda prompt: "Hello" if "Hi" in prompt else "<think>" + "a" * 50_000
    passes = model.passes
    with closing(sent(url, {"messages": [{"role": "user", "content": "On and on"}], "stream": stream})):
        until(lambda: model.passes > passes + 20)
    assert answered(sent(url))[1]["choices"][0]["message"]["content"] == "Hello"
    assert model.passes < passes + 5000 and "On and on" not in model.prompt


def test_no_request_reaches_anothers_reply(client, model):
    model.script = lambda prompt: "".join(filter(str.isdigit, prompt))

    def ask(number):
        fields = {"stream": True, "messages": [{"role": "user", "content": str(number)}]}
        chunks = client.chat.completions.create(model=NAME, max_tokens=2 if number % 2 else None, **fields)
        return "".join(each.choices[0].delta.content or "" for each in chunks)

    with ThreadPoolExecutor(20) as pool:
        assert list(pool.map(ask, range(100, 120))) == [str(n)[: 3 - n % 2] for n in range(100, 120)]


def test_a_failure_is_logged_and_the_next_request_is_answered(url, model, caplog):
    model.script = lambda _: {}["private"]
    status, body = answered(sent(url))
    assert (status, body["error"]["type"]) == (500, "server_error")
    assert "private" in caplog.text and "private" not in json.dumps(body)
    model.say("Hello")
    assert answered(sent(url))[0] == 200


def test_a_server_that_shuts_down_tells_its_clients():
    (model := Scripted()).say("a" * 50_000)
    with serving(model) as url:
        stream = openai.OpenAI(base_url=url, api_key="none").chat.completions.create(stream=True, **HI)
    with pytest.raises(openai.APIError, match="shutting down"):
        list(stream)


def test_a_local_page_may_read_the_reply(url):
    asking = {"Origin": "http://localhost:3000", "Access-Control-Request-Method": "POST"}
    for headers, allowed in (asking, asking["Origin"]), (asking | {"Origin": "https://site.example"}, None):
        with closing(sent(url, None, method="OPTIONS", **headers)) as connection:
            assert connection.getresponse().getheader("Access-Control-Allow-Origin") == allowed
