"""What `nobody-sampler serve` adds to `Chat`, and its memory under load: `python -m benchmarks.server`.

Time: SmolLM2-135M in float32 on one thread writes the same greedy reply through `Chat` and through HTTP, in
turns, with its prompt cached and no drafts. A figure is the median of the rounds' ratios, of the process's
CPU time without the client's. As a pass of the model varies by more than the server costs, the last column
takes the passes out of both sides: it is the server's extra time beside them, over `Chat`'s whole time.

Memory: 20 clients send 1,000 requests to a model of one small layer, each with a prompt of its own, under
one of 10 schemas. Half of them stream, and one in ten leaves at its first chunk.
"""

import http.client
import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from statistics import median
from time import process_time, thread_time
from urllib.parse import urlsplit

import psutil
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, LlamaConfig, LlamaForCausalLM

from benchmarks.loopback import on_loopback
from nobody_sampler import Chat, JsonSchema, build_sampler

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
ROUNDS, CLIENTS, REQUESTS = 5, 20, 1000
PERSON = {
    "type": "object",
    "properties": {"name": {"type": "string"}, "age": {"type": "integer"}},
    "required": ["name", "age"],
    "additionalProperties": False,
}
CASES = {
    "Free text": ("Tell me a story.", None, 64),
    "A JSON record": ("Extract the person as JSON: Mara Olsen is 34 years old.", PERSON, 64),
}


def ask(url, prompt, schema, *, leaves=False, **fields):
    """The text of the reply."""
    body = {"messages": [{"role": "user", "content": prompt}], "structured_outputs": {"json": schema}}
    with closing(http.client.HTTPConnection(urlsplit(url).netloc, timeout=600)) as connection:
        connection.request("POST", "/v1/chat/completions", json.dumps(body | fields))
        with connection.getresponse() as response:
            assert response.status == 200, response.read()
            if not fields["stream"]:
                return json.load(response)["choices"][0]["message"]["content"]
            lines = [response.readline()] if leaves else response
            events = (json.loads(line[6:]) for line in lines if line.startswith(b"data: {"))
            return "".join(each["choices"][0]["delta"].get("content", "") for each in events)


def overhead(tokenizer):
    model, in_model = AutoModelForCausalLM.from_pretrained(MODEL, dtype="float32"), []
    model.register_forward_pre_hook(lambda *_: in_model.append(-thread_time()))
    model.register_forward_hook(lambda *_: in_model.append(thread_time()))
    greedy = build_sampler().greedy()
    direct, served = (Chat.from_transformers(model, tokenizer, greedy, drafts=False) for _ in range(2))

    def through_chat(prompt, schema, max_tokens, stream):
        direct.reset_history()
        constraint = schema and JsonSchema(schema)
        direct.set_sampler_config(greedy.replace(constraint=constraint, max_tokens=max_tokens))
        reply = direct.ask(prompt)
        return "".join(reply) if stream else reply.completed()

    def timed(is_client, run, *arguments, **options):
        in_model.clear()
        started, own = process_time(), thread_time()
        text = run(*arguments, **options)
        whole = process_time() - started - is_client * (thread_time() - own)
        return text, whole, whole - sum(in_model)

    print("\n| Reply | Stream | `Chat` | Server ÷ `Chat` | Added beside the model |\n|---|---|--:|--:|--:|")
    with on_loopback(served, MODEL) as url:
        for name, (prompt, schema, max_tokens) in CASES.items():
            for stream in False, True:
                rounds, fields = [], {"max_tokens": max_tokens, "stream": stream}
                for _ in range(1 + ROUNDS):
                    text, whole, beside = timed(False, through_chat, prompt, schema, **fields)
                    same, served_whole, served_beside = timed(True, ask, url, prompt, schema, **fields)
                    assert text == same
                    rounds.append((whole, served_whole / whole, (served_beside - beside) / whole))
                seconds, ratio, added = map(median, zip(*rounds[1:], strict=True))
                print(
                    f"| {name} | {'yes' if stream else 'no'} | {seconds:.2f} s | {ratio:.3f} | {added:.1%} |"
                )


def memory(tokenizer):
    shape = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    model = LlamaForCausalLM(LlamaConfig(vocab_size=len(tokenizer), **shape)).eval()

    def request(number):
        schema = {"type": "object", "properties": {f"key{number % 10}": {"type": "string"}}}
        fields = {"stream": number % 2 == 0, "leaves": number % 10 == 0, "max_tokens": 8}
        ask(url, f"Request {number}. " * 10, schema, **fields)

    print("| Requests answered | Resident memory |\n|--:|--:|")
    with (
        on_loopback(Chat.from_transformers(model, tokenizer), MODEL) as url,
        ThreadPoolExecutor(CLIENTS) as pool,
    ):
        for count, _ in enumerate(pool.map(request, range(REQUESTS)), 1):
            if count % (REQUESTS // 5) == 0:
                print(f"| {count:,} | {psutil.Process().memory_info().rss / 2**20:.0f} MB |")


if __name__ == "__main__":
    torch.set_num_threads(1)
    for measure in memory, overhead:  # what a large model frees could hide a growth
        measure(AutoTokenizer.from_pretrained(MODEL))
