import io
import json
import re

import pytest
from rich.console import Console
from rich.text import Text

from nobody_sampler import build_sampler
from nobody_sampler.cli import main
from nobody_sampler.cli.trace import trace
from tests.chat.helpers import chat_with
from tests.runtimes.models import tiny_llama, tiny_llama_folder

HOSTILE = "[red]:smile:\x1b[2J🦙"


@pytest.fixture
def generate(capsys):
    def generate(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as exit:
            main(["generate", "Hi", "--model", str(tiny_llama_folder()), *arguments])
        assert exit.value.code == 0
        return capsys.readouterr()

    return generate


def in_colour(reply):
    screen = io.StringIO()
    trace(reply, Console(file=screen, force_terminal=True, color_system="standard", no_color=False, width=20))
    return screen.getvalue()


def test_a_pipe_gets_the_same_answer_and_then_a_line_for_each_token(generate):
    arguments = ("--regex", "[0-9]{5}", "--preset", "greedy")
    answer, lines = generate(*arguments, "--trace").out.split("\n\n")
    assert answer + "\n" == generate(*arguments).out
    tokens = [re.match(r" *\d+\.\d% #* +'(.+?)'", line)[1] for line in lines.splitlines()]
    assert tokens == [*answer, "<|im_end|>"]


def test_the_models_text_is_never_markup_or_an_escape(generate):
    reply = chat_with(tiny_llama(), build_sampler().constrain_with_regex(re.escape(HOSTILE))).ask(
        "Hi", logprobs=1
    )
    drawn = re.sub(r"\x1b\[[\d;]*m", "", in_colour(reply))
    assert drawn.startswith(HOSTILE.replace("\x1b", r"\x1b") + "<|im_end|>\n")
    assert "\x1b" not in generate("--regex", re.escape(HOSTILE), "--trace").out.split("\n\n")[1]


def test_the_colour_follows_the_probability():
    model = tiny_llama()
    model.lm_head.weight.data *= 3
    reply = chat_with(model, build_sampler().max_tokens(40).dist()).ask("Hi", logprobs=1)
    drawn = Text.from_ansi(in_colour(reply).partition("The model's probability")[0])
    colours = {drawn.plain[span.start : span.end]: span.style.color.number for span in drawn.spans}
    bands = {
        token.text: 2
        if token.logprob > -0.1054
        else 6
        if token.logprob > -0.6931
        else 3
        if token.logprob > -2.3026
        else 1
        for token in reply.logprobs
        if token.text in colours
    }
    assert len(set(bands.values())) >= 3
    assert bands.items() <= colours.items()


def test_steered_tokens_are_marked_and_altered_values_are_named(generate, tmp_path):
    schema = {"type": "object", "properties": {"\x1b[2J": {"type": "string"}}, "required": ["\x1b[2J"]}
    schema["additionalProperties"] = False
    (tmp_path / "schema.json").write_text(json.dumps(schema))
    out, err = generate(
        "--json-schema", str(tmp_path / "schema.json"), "--max-tokens", "24", "--may-shorten", "--trace"
    )
    assert re.search(r"left out: .*/\\x1b\[2J", err)
    assert re.search(r"^ *\d.* steered", out, re.MULTILINE)

    config = build_sampler().constrain_with_json_schema(schema).max_tokens(24).may_shorten()
    reply = chat_with(tiny_llama(), config).ask("Hi", logprobs=1)
    marked = re.findall("⟦(.*?)⟧", in_colour(reply), re.DOTALL)
    assert marked == [token.text for token in reply.logprobs if token.steered] + ["steered"]
    assert len(marked) > 1
