"""Each feature through each way in, as a ratio to a plain chain: `python -m benchmarks.ways_in`.

The tokens are granite-4.0's 100,352, and the logits are given: they favour the next token of a fixed text. We
take the CPU time from one row of logits to the next, so a runtime's own loop counts and its model does not.
The *start* runs from the call to the first row, and includes building the config. Each way begins with
empty caches, and takes the features in turn. A batch's time is for one of its 8 rows, and a search's for one
of its 4 beams. The row "own sampler" is the runtime with its own top-k, top-p and temperature in our place.

`--ways vllm` and `--ways sglang` need those engines' environments, and call our classes as the engine does.
`--ways commands` gives the CPU time of whole processes, with a model of one small layer.
"""

import argparse
import gc
import http.client
import importlib
import json
import logging
import os
import random
import re
import subprocess
import sys
import tempfile
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from pydoc_data.topics import topics
from time import process_time
from types import SimpleNamespace
from urllib.parse import urlsplit

import numpy as np
import torch
from transformers import AutoTokenizer

import nobody_sampler as ns
from benchmarks.corpus import add_data_option
from benchmarks.logits import zipf_logits
from nobody_sampler.caches import PROCESS
from nobody_sampler.runtimes.vocabularies import tokenizer_vocabulary

TOKENIZER, CONTEXT, ROWS, BEAMS = "ibm-granite/granite-4.0-350m", 32_768, 8, 4
MANUAL = re.findall(r"[A-Za-z]+[,.]?", " ".join(dict.fromkeys(topics.values())))
WORDS = random.Random(0).sample(sorted({word.lower() for word in MANUAL if word.isalpha()}), 2000)
CUTS = {"top_k": 40, "top_p": 0.95, "temperature": 0.7}
FIELDS = [
    ({"type": "string", "maxLength": 40}, "a few plain words"),
    ({"type": "number", "minimum": 1}, 12.5),
    ({"type": "object", "additionalProperties": {"type": "integer"}}, {"one": 1, "two": 22}),
    ({"type": "array", "items": {"enum": WORDS[:40]}}, WORDS[:3]),
]


def prose(count, start=0):
    return " ".join(MANUAL[start : start + count])


def record(size):
    """A schema with so many keys, and a text for it that has at most 40 of them."""
    fields = {word: FIELDS[at % len(FIELDS)] for at, word in enumerate(WORDS[:size])}
    value = {word: example for word, (_, example) in list(fields.items())[:40]}
    properties = {word: schema for word, (schema, _) in fields.items()}
    return {"type": "object", "properties": properties, "required": list(value)}, json.dumps(value)


def features(data, tokenizer):
    """By name: how to add the feature to a builder, the text, and the words of the prompt."""
    samples = json.loads((data / "grammars/samples.json").read_bytes())
    tools = json.loads((data / "grammars/schemas/github_mcp_tools.json").read_bytes())
    tools = [{"name": name, "parameters": schema} for name, schema in tools.items()]
    tools.insert(0, {"name": "note", "parameters": record(4)[0]})
    call = f'{prose(30)}<tool_call>\n{{"name": "note", "arguments": {record(4)[1]}}}\n</tool_call>'
    phrases = sorted({prose(3, at).strip(",.") for at in range(2000, 17_000, 3)})
    patterns = [rf"\b{a}\w* (?:\w+ )?{b}\b" for a, b in zip(WORDS[:100], WORDS[100:], strict=False)]
    brace, (small, small_text), (large, large_text) = tokenizer.encode("}"), record(4), record(500)

    def held(kind, *arguments, **options):
        return lambda builder: builder.constrain(kind(*arguments, **options))

    def grammar(name):
        source = (data / "grammars" / name).read_text(encoding="utf-8")
        return held(ns.Grammar, source, syntax=Path(name).suffix[1:]), samples[name][0], 20

    def thinking(builder, count):
        return builder.constrain(ns.Concat(ns.FreeText(WORDS[-count:]), "\n", ns.JsonSchema(small)))

    def repeats(builder):
        return builder.penalties(1.1, penalty_last_n=-1).dry()

    return {
        "own sampler": (None, prose(100), 20),
        "plain": (lambda b: b, prose(100), 20),
        "long prompt": (lambda b: b, prose(100), 20_000),
        "long output": (lambda b: b, prose(3000), 20),
        "regex": (held(ns.Regex, r"(\d{3}-\d{4}, )+"), "555-0134, " * 10, 20),
        "regex, 1,000 words": (
            held(ns.Regex, f"(({'|'.join(WORDS[:1000])}),)+"),
            ",".join([*WORDS[:50], ""]),
            20,
        ),
        "choice": (held(ns.Choice, [prose(9, at) for at in range(3)]), prose(9), 20),
        "choice of 10,000": (held(ns.Choice, sorted({prose(9, at) for at in range(10_000)})), prose(9), 20),
        "GBNF, list": grammar("llguidance/list.gbnf"),
        "Lark, Go": grammar("syncode/go.lark"),
        "schema": (held(ns.JsonSchema, small), small_text, 20),
        "schema, 500 keys": (held(ns.JsonSchema, large), large_text, 20),
        "schema, long output": (held(ns.JsonSchema, True), json.dumps({"text": MANUAL[:1000]}), 20),
        "2 tools": (held(ns.ToolCalls, tools[:2], "hermes"), call, 20),
        "100 tools": (held(ns.ToolCalls, tools, "hermes"), call, 20),
        "tools, stop string": (
            lambda b: held(ns.ToolCalls, tools[:2], "hermes")(b).stop("User:"),
            prose(3000),
            20,
        ),
        "free text": (partial(thinking, count=1), f"{prose(20)}\n{small_text}", 20),
        "free text, 200 words": (partial(thinking, count=200), f"{'12 + 34 = 46. ' * 9}\n{small_text}", 20),
        "10 phrases": (lambda b: b.ban_phrases(phrases[::500]), prose(100), 20),
        "5,000 phrases": (lambda b: b.ban_phrases(phrases), prose(100), 20),
        "3 patterns": (lambda b: b.ban_patterns(patterns[:3]), prose(100), 20),
        "100 patterns": (lambda b: b.ban_patterns(patterns), prose(100), 20),
        "phrases, schema": (
            lambda b: b.ban_phrases(phrases).constrain_with_json_schema(large),
            large_text,
            20,
        ),
        "4 stop strings": (lambda b: b.stop(f"{word}:" for word in WORDS[:4]), prose(100), 20),
        "200 stop strings": (lambda b: b.stop(f"{word}:" for word in WORDS[:200]), prose(100), 20),
        "stop id, schema": (lambda b: b.stop(brace).constrain_with_json_schema(small), small_text, 20),
        "stop id, 500 keys": (lambda b: b.stop(brace).constrain_with_json_schema(large), large_text, 20),
        "penalties": (repeats, prose(100), 20),
        "penalties, long prompt": (repeats, prose(100), 20_000),
        "may_shorten": (lambda b: held(ns.JsonSchema, small)(b).may_shorten().max_tokens(40), small_text, 20),
        "may_shorten, 500 keys": (
            lambda b: held(ns.JsonSchema, large)(b).may_shorten().max_tokens(300),
            large_text,
            20,
        ),
        "stop_loops": (lambda b: b.stop_loops(), prose(100), 20),
        "stop_loops, schema": (
            lambda b: held(ns.JsonSchema, True)(b).stop_loops(),
            json.dumps({"text": WORDS[:500]}),
            20,
        ),
    }


class Script:
    """The model's part: it gives the logits, and keeps the times between them."""

    def __init__(self, tokenizer):
        self._tokenizer, self._rows = tokenizer, zipf_logits(len(tokenizer), rows=8)

    def load(self, text, words):
        self.tokens = [*self._tokenizer.encode(text), self._tokenizer.eos_token_id]
        self.prompt, self.times = self._tokenizer.encode(prose(words, 5000)), []
        self._since = process_time()

    def pause(self):
        self.times.append(process_time() - self._since)

    def write(self, logits, count):
        """Fill in the logits after `count` generated tokens, and start the clock again."""
        logits[:] = self._rows[count % len(self._rows)]
        logits[..., self.tokens[min(count, len(self.tokens) - 1)]] = 30
        self._since = process_time()
        return logits

    def rows(self, *shape):
        """Each step's logits."""
        logits = np.empty((*shape, self._rows.shape[1]), np.float32)
        for count in range(len(self.tokens)):
            self.pause()
            yield self.write(logits, count)


def started(config, tokenizer, script, stream=0):
    chain = config.compile(tokenizer_vocabulary(tokenizer, ()))
    chain.reset(script.prompt, stream=stream)
    return chain


@contextmanager
def by_chain(tokenizer, script, folder, pick=ns.SamplerChain.sample):
    def run(config):
        chain = started(config, tokenizer, script)
        for row in script.rows():
            pick(chain, row)
            if chain.finish_reason:
                break

    yield run


@contextmanager
def by_batch(tokenizer, script, folder):
    def run(config):
        chains = [started(config, tokenizer, script, stream) for stream in range(ROWS)]
        for rows in script.rows(ROWS):
            ns.sample_batch(chains, rows)
            if any(chain.finish_reason for chain in chains):
                break

    yield run


@contextmanager
def by_matcher(tokenizer, script, folder):
    def run(config):
        matcher = config.constraint.compile(tokenizer_vocabulary(tokenizer, ())).matcher(
            config.stop_token_ids
        )
        words = np.zeros((len(tokenizer) + 31) // 32, np.int32)
        for _, token in zip(script.rows(), script.tokens, strict=True):
            matcher.fill_bitmask(words)
            matcher.accept(token)

    yield run


def tiny_model(tokenizer):
    from transformers import LlamaConfig, LlamaForCausalLM

    shape = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    ends = {"eos_token_id": tokenizer.eos_token_id, "pad_token_id": tokenizer.pad_token_id}
    return LlamaForCausalLM(
        LlamaConfig(vocab_size=len(tokenizer), max_position_embeddings=CONTEXT, **shape, **ends)
    ).eval()


@contextmanager
def by_transformers(tokenizer, script, folder, beams=1):
    from nobody_sampler.runtimes.transformers import beam_search_kwargs, generate_kwargs

    def give(module, inputs, output):
        script.write(output.logits.numpy(), output.past_key_values.get_seq_length() - len(script.prompt))

    def run(config):
        own = CUTS | {"do_sample": True, "num_beams": beams}
        ours = partial(beam_search_kwargs, num_beams=beams) if beams > 1 else generate_kwargs
        options = {"max_new_tokens": len(script.tokens), "max_length": None}
        options |= own if config is None else ours(config, model, tokenizer)
        model.generate(torch.tensor([script.prompt]), **options | {"max_length": None})

    model = tiny_model(tokenizer)
    model.register_forward_pre_hook(lambda *_: script.pause())
    model.register_forward_hook(give)
    yield run


@contextmanager
def by_mlx(tokenizer, script, folder):
    import mlx.core as mx
    from mlx_lm.generate import generate_step
    from mlx_lm.sample_utils import make_sampler

    from nobody_sampler.runtimes.mlx import generate_kwargs

    def run(config):
        def model(tokens, cache):
            nonlocal count
            if (count := count + tokens.shape[1]) < 0:  # a part of the prompt
                return None
            script.pause()
            return mx.array(script.write(logits, count))

        count, logits = -len(script.prompt), np.empty((1, 1, len(tokenizer)), np.float32)
        own = {"sampler": make_sampler(CUTS["temperature"], CUTS["top_p"], top_k=CUTS["top_k"])}
        options = {"max_tokens": len(script.tokens), "prompt_cache": []}
        options |= own if config is None else generate_kwargs(config, tokenizer)
        for token, _ in generate_step(mx.array(script.prompt), model, **options):
            if token == tokenizer.eos_token_id:
                break

    yield run


def tiny_gguf(tokenizer, folder):
    import gguf

    if (path := folder / "tiny.gguf").exists():
        return path
    writer, width = gguf.GGUFWriter(path, "llama"), 8
    sizes = {"context_length": CONTEXT, "embedding_length": width, "feed_forward_length": width}
    sizes |= {"block_count": 1, "head_count": 1, "layer_norm_rms_eps": 1e-5}
    merges = json.loads(tokenizer.backend_tokenizer.to_str())["model"]["merges"]
    special = {token for token, added in tokenizer.added_tokens_decoder.items() if added.special}
    tokens = {
        "tokenizer_model": "gpt2",
        "tokenizer_pre": "dbrx",
        "token_list": tokenizer.convert_ids_to_tokens(range(len(tokenizer))),
        "token_types": [3 if token in special else 1 for token in range(len(tokenizer))],
        "token_merges": list(map(" ".join, merges)),
        "eos_token_id": tokenizer.eos_token_id,
        "chat_template": tokenizer.chat_template,
    }
    for key, value in (sizes | tokens).items():
        getattr(writer, f"add_{key}")(value)
    layer = ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down")
    shapes = {"token_embd": (len(tokenizer), width)} | {f"blk.0.{name}": (width, width) for name in layer}
    shapes |= dict.fromkeys(("output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"), width)
    for name, shape in shapes.items():
        writer.add_tensor(f"{name}.weight", np.random.default_rng(0).normal(size=shape).astype(np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def scripted_llama(tokenizer, script, folder):
    import llama_cpp

    def evaluate(tokens):
        script.pause()
        llama_cpp.Llama.eval(llm, tokens)
        row = np.ctypeslib.as_array(llama_cpp.llama_get_logits_ith(llm.ctx, -1), (len(tokenizer),))
        script.write(row, llm.n_tokens - len(script.prompt))

    threads = {"n_threads": 1, "n_threads_batch": 1}
    llm = llama_cpp.Llama(str(tiny_gguf(tokenizer, folder)), n_ctx=CONTEXT, verbose=False, **threads)
    llm.eval = evaluate
    return llm


@contextmanager
def by_llama_cpp(tokenizer, script, folder):
    from nobody_sampler.runtimes.llama_cpp import create_completion

    def run(config):
        if config is None:
            return list(llm.create_completion(script.prompt, max_tokens=None, stream=True, **CUTS))
        return list(create_completion(config, llm, script.prompt, stream=True))

    llm = scripted_llama(tokenizer, script, folder)
    yield run


@contextmanager
def by_chat(tokenizer, script, folder):
    def run(config):
        chat.set_sampler_config(config)
        list(chat.complete(script.prompt))

    chat = ns.Chat.from_llama(scripted_llama(tokenizer, script, folder), drafts=False)
    yield run


@contextmanager
def by_serve(tokenizer, script, folder):
    from benchmarks.loopback import on_loopback

    def run(config):
        body = {"prompt": script.prompt, "preset": config.to_dict(), "stream": True, "max_tokens": CONTEXT}
        with closing(http.client.HTTPConnection(urlsplit(url).netloc, timeout=600)) as connection:
            connection.request("POST", "/v1/completions", json.dumps(body))
            if (response := connection.getresponse()).status != 200:
                raise ns.SamplerError(response.read().decode())
            response.read()

    chat = ns.Chat.from_llama(scripted_llama(tokenizer, script, folder), drafts=False)
    with on_loopback(chat, "tiny") as url:
        yield run


@contextmanager
def by_vllm(tokenizer, script, folder):
    from vllm import SamplingParams

    from nobody_sampler.runtimes.vllm.admission import Served, admit
    from nobody_sampler.runtimes.vllm.processor import Sampler
    from nobody_sampler.runtimes.vllm.sequences import Sequences

    def run(config):
        slots, length = torch.arange(ROWS), len(script.prompt)
        ids[:, :length], lengths.np[:] = torch.tensor(script.prompt), length
        for slot in range(ROWS):
            params = SamplingParams(
                max_tokens=len(script.tokens), extra_args={"nobody_sampler": config.to_json()}
            )
            admit(params, Sampler.limits, Served(vocabulary, CONTEXT - length))
            sampler.add_request(slot, params)
        for at, rows in enumerate(script.rows(ROWS), length - 1):
            places = {"input_ids": ids[:, at], "pos": torch.full((ROWS,), at), "expanded_idx_mapping": slots}
            context = SimpleNamespace(idx_mapping_np=slots.numpy(), **places)
            ids[:, at + 1] = torch.from_numpy(
                sampler.apply(torch.from_numpy(rows), context).numpy().argmax(1)
            )
            if any(each.ending for each in sampler._sequences.slots.values()):
                break

    vocabulary, ids = tokenizer_vocabulary(tokenizer, ()), torch.zeros(ROWS, CONTEXT, dtype=torch.long)
    sampler, lengths = object.__new__(Sampler), SimpleNamespace(np=np.zeros(ROWS, int))
    sampler._sequences, sampler._groups = Sequences(vocabulary, CONTEXT, Sampler.limits), []
    sampler._model = SimpleNamespace(max_model_len=CONTEXT)
    sampler._states = SimpleNamespace(
        prefill_len=lengths, prompt_len=lengths, all_token_ids=SimpleNamespace(gpu=ids)
    )
    yield run


@contextmanager
def by_sglang(tokenizer, script, folder):
    importlib.import_module("tests.engines.sglang_serve")  # lets SGLang be imported without CUDA
    from sglang.srt.constrained.base_grammar_backend import GrammarStats

    from nobody_sampler.runtimes.sglang.backend import RequestGrammar

    def run(config):
        first = RequestGrammar(config.constraint.compile(tokenizer_vocabulary(tokenizer, ())), GrammarStats())
        grammars = [first.copy() for _ in range(ROWS)]
        for rows, token in zip(script.rows(ROWS), script.tokens, strict=True):
            masks = first.allocate_vocab_mask(len(tokenizer), ROWS, "cpu")
            for at, grammar in enumerate(grammars):
                grammar.fill_vocab_mask(masks, at)
                grammar.accept_token(token)
            first.apply_vocab_mask(torch.from_numpy(rows), masks)

    yield run


WAYS = {
    "chain": by_chain,
    "matcher": by_matcher,
    "apply": partial(by_chain, pick=lambda chain, row: chain.accept(chain.apply(row).argmax())),
    "batch": by_batch,
    "transformers": by_transformers,
    "beams": partial(by_transformers, beams=BEAMS),
    "llama.cpp": by_llama_cpp,
    "mlx": by_mlx,
    "Chat": by_chat,
    "serve": by_serve,
    "vllm": by_vllm,
    "sglang": by_sglang,
}
WIDTHS = {"batch": ROWS, "beams": BEAMS, "vllm": ROWS, "sglang": ROWS}


def suits(way, config):
    if config is None:
        return way in ("transformers", "beams", "llama.cpp", "mlx")
    if way not in ("matcher", "sglang"):
        return True
    others = config.may_shorten or config.stop_loops or config.stop_strings or len(config.steps) > len(CUTS)
    return config.constraint and not others and not (way == "sglang" and config.stop_token_ids)


def measure(way, cases, folder):
    """By feature: the seconds of the start, of the mean step and of the worst step."""
    PROCESS.forget()
    tokenizer, found = AutoTokenizer.from_pretrained(TOKENIZER), {}
    script, plain = Script(tokenizer), ns.build_sampler().top_k(40).top_p(0.95).temperature(0.7)
    with WAYS[way](tokenizer, script, folder) as run:
        warming = (lambda builder: builder.constrain_with_regex("a+"), "aaa", 20)
        for name, (add, text, words) in {"": warming, **cases}.items():
            gc.collect()
            gc.freeze()
            script.load(text, words)
            if not suits(way, config := add and add(plain).dist()):
                continue
            try:
                run(config)
            except ns.SamplerError as error:
                print(f"{way}, {name}: {error!s:.200}", file=sys.stderr)
                continue
            script.pause()
            start, *steps = np.array(script.times) / WIDTHS.get(way, 1)
            found[name] = start, np.mean(steps), max(steps)
            print(way, name, *(f"{1000 * each:.2f}" for each in found[name]), sep=" | ", file=sys.stderr)
    gc.unfreeze()
    return found


def print_tables(results, names):
    base = results.pop("chain")
    for at, title in enumerate(("Start", "Mean step", "Worst step")):
        print(f"\n| {title} | chain, ms | {' | '.join(results)} |\n|---|--:|{'--:|' * len(results)}")
        for name in names:
            unit = base.get(name, base["plain"])[at]
            cells = [f"{found[name][at] / unit:.1f}" if name in found else "" for found in results.values()]
            print(f"| {name} | {1000 * unit:.2f} | {' | '.join(cells)} |")


def commands(data, folder):
    tokenizer = AutoTokenizer.from_pretrained(TOKENIZER)
    model, (schema, text) = ("--model", tiny_gguf(tokenizer, folder)), record(2000)
    inputs = {"large.json": json.dumps(schema), "small.json": json.dumps(record(2)[0])}
    inputs["bans.yaml"] = (
        ns.build_sampler().ban_phrases({prose(3, at) for at in range(10_000)}).dist().to_yaml()
    )
    inputs["bans.json"] = json.dumps({"banned_tokens": [prose(3, at) for at in range(10_000)]})
    inputs["texts.txt"] = "\n".join(prose(30, at) for at in range(20))
    for name, content in inputs.items():
        (folder / name).write_text(content, encoding="utf-8")
    lines = {
        "--version": [],
        "presets": [],
        "check, a preset": ["chat"],
        "check, 10,000 phrases": ["bans.yaml"],
        "check, 2,000 keys": ["large.json", "--text", text],
        "check, Go": [data / "grammars/syncode/go.lark"],
        "check, a text of 100 kB": ["--json-schema", "{}", "--text", json.dumps(MANUAL[:10_000])],
        "convert": [data / "foreign_presets/sillytavern_default.json"],
        "convert, 10,000 phrases": ["bans.json", "--from", "koboldcpp"],
        "generate, 1 token": ["Hello", *model, "--max-tokens", "1"],
        "generate, 2,000 tokens": ["Hello", *model, "--max-tokens", "2000"],
        "generate, traced": ["Hello", *model, "--max-tokens", "2000", "--trace"],
        "explain": ["Hello", *model],
        "explain, 10,000 phrases": ["Hello", *model, "--preset", "bans.yaml"],
        "extract, 20 texts": ["texts.txt", *model, "--json-schema", "small.json", "--max-tokens", "30"],
    }
    print("\n| Command | Seconds | Exit status |\n|---|--:|--:|")
    for name, arguments in lines.items():
        before, line = sum(os.times()[2:4]), [sys.executable, "-m", "nobody_sampler", name.split(",")[0]]
        status = subprocess.run([*line, *arguments], cwd=folder, capture_output=True, check=False).returncode
        print(f"| {name} | {sum(os.times()[2:4]) - before:.2f} | {status} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add_data_option(parser)
    usual = [way for way in (*WAYS, "commands") if way not in ("vllm", "sglang")]
    parser.add_argument("--ways", nargs="+", choices=[*WAYS, "commands"], default=usual)
    parser.add_argument("--features", default="", help="a regular expression for their names")
    given = parser.parse_args()
    logging.disable(logging.WARNING)
    cases = features(given.data, AutoTokenizer.from_pretrained(TOKENIZER))
    cases = {name: case for name, case in cases.items() if name == "plain" or re.search(given.features, name)}
    with tempfile.TemporaryDirectory() as folder:
        if ways := [way for way in given.ways if way in WAYS]:
            print_tables(
                {way: measure(way, cases, Path(folder)) for way in dict.fromkeys(["chain", *ways])}, cases
            )
        if "commands" in given.ways:
            commands(given.data, Path(folder))


if __name__ == "__main__":
    main()
