"""How often is an extracted record valid, and right, when tokens are short? Beside llguidance and xgrammar.

    python -m benchmarks.extraction [--budgets 40 60 160] [--prompts 20]

SmolLM2-135M-Instruct in float32 extracts a five-field pydantic record, greedily, in one batch. Every engine
has its default settings. The peers do not know the budget, so each runs once at the largest, and its tokens
are cut at the smaller ones; we run once for each. A text counts as valid if pydantic accepts it, with or
without an end token. A field counts as right only in a valid text; `summary` is free text and is not scored.
"""

import argparse

import llguidance
import llguidance.hf
import llguidance.torch
import pydantic
import torch
import xgrammar
from transformers import AutoModelForCausalLM, AutoTokenizer

from benchmarks.extraction_cases import CASES
from nobody_sampler import build_sampler
from nobody_sampler.runtimes.transformers import generate_kwargs

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
INSTRUCTION = "Extract the person as JSON with name, age, city, skills and summary.\n\n"
SCORED_FIELDS = 4


class Person(pydantic.BaseModel):
    name: str
    age: int
    city: str
    skills: list[str]
    summary: str


def fields_right(text, case):
    """How many scored fields are right, or None if the text is not valid."""
    try:
        person = Person.model_validate_json(text)
    except pydantic.ValidationError:
        return None
    same_skills = {skill.casefold() for skill in person.skills} == {skill.casefold() for skill in case.skills}
    same_name, same_city = (
        person.name.casefold() == case.name.casefold(),
        person.city.casefold() == case.city.casefold(),
    )
    return same_name + (person.age == case.age) + same_city + same_skills


class PeerProcessor:
    """Masks each row with a peer's matcher, until the row has ended."""

    def __init__(self, matchers, accept, fill, end_token):
        self.matchers, self.accept, self.fill, self.end_token = matchers, accept, fill, end_token
        self.bitmask = None

    def __call__(self, input_ids, scores):
        started = self.bitmask is not None
        if not started:
            self.bitmask = llguidance.torch.allocate_token_bitmask(*scores.shape)
        for row, token in enumerate(input_ids[:, -1].tolist()):
            if started and token == self.end_token:
                self.matchers[row] = None
            if (matcher := self.matchers[row]) is not None:
                if started and not self.accept(matcher, token):
                    raise RuntimeError(f"the peer refused token {token}, which it had allowed")
                self.fill(matcher, self.bitmask, row)
        masked = scores.clone()
        xgrammar.apply_token_bitmask_inplace(masked, self.bitmask)  # both peers use one layout
        return masked


def llguidance_processor(tokenizer, rows):
    tokens = llguidance.hf.from_tokenizer(tokenizer)
    grammar = llguidance.LLMatcher.grammar_from_json_schema(Person.model_json_schema())
    matchers = [llguidance.LLMatcher(tokens, grammar) for _ in range(rows)]
    accept, fill = llguidance.LLMatcher.consume_token, llguidance.torch.fill_next_token_bitmask
    return PeerProcessor(matchers, accept, fill, tokenizer.eos_token_id)


def xgrammar_processor(tokenizer, rows):
    tokens = xgrammar.TokenizerInfo.from_huggingface(tokenizer, stop_token_ids=[tokenizer.eos_token_id])
    grammar = xgrammar.GrammarCompiler(tokens).compile_json_schema(Person)
    matchers = [xgrammar.GrammarMatcher(grammar) for _ in range(rows)]
    accept, fill = xgrammar.GrammarMatcher.accept_token, xgrammar.GrammarMatcher.fill_next_token_bitmask
    return PeerProcessor(matchers, accept, fill, tokenizer.eos_token_id)


def table_row(budget, engine, texts, cases, closed="–"):
    scores = [fields_right(text, case) for text, case in zip(texts, cases, strict=True)]
    valid = [score for score in scores if score is not None]
    right = f"{sum(valid)} / {SCORED_FIELDS * len(cases)}"
    return f"| {budget} | {engine} | {len(valid)} / {len(cases)} | {closed} | {right} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--budgets", type=int, nargs="+", default=[40, 60, 160])
    parser.add_argument("--prompts", type=int, default=len(CASES), help="use only the first so many")
    options = parser.parse_args()
    cases = CASES[: options.prompts]

    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    tokenizer = AutoTokenizer.from_pretrained(MODEL, padding_side="left")
    chats = [[{"role": "user", "content": INSTRUCTION + case.text}] for case in cases]
    inputs = tokenizer.apply_chat_template(
        chats, add_generation_prompt=True, padding=True, return_tensors="pt"
    )
    start = inputs["input_ids"].shape[1]

    peers = {}
    for engine, processor in (("llguidance", llguidance_processor), ("xgrammar", xgrammar_processor)):
        processors = [processor(tokenizer, len(cases))]
        output = model.generate(**inputs, logits_processor=processors, max_new_tokens=max(options.budgets))
        peers[engine] = output[:, start:]

    print('| max_tokens | Engine | Valid | "closed" | Fields right |\n|---:|---|---:|---:|---:|')
    for budget in options.budgets:
        config = build_sampler().constrain_with_json_schema(Person).max_tokens(budget).greedy()
        kwargs = generate_kwargs(config, model, tokenizer)
        answers = kwargs.answers(model.generate(**inputs, **kwargs))
        closed = sum(answer.finish_reason == "closed" for answer in answers) / len(answers)
        print(
            table_row(budget, "nobody-sampler", [answer.text for answer in answers], cases, f"{closed:.0%}")
        )
        for engine, tokens in peers.items():
            texts = tokenizer.batch_decode(tokens[:, :budget], skip_special_tokens=True)
            print(table_row(budget, engine, texts, cases), flush=True)


if __name__ == "__main__":
    main()
