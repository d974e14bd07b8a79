"""What the tests of `Chat` share."""

import copy

from nobody_sampler import Chat, build_sampler
from tests.runtimes.models import tokenizer

SHORT = build_sampler().penalties(1.2).top_k(40).max_tokens(6).dist()
TOOL_TEMPLATE = (
    "{% for tool in tools or [] %}{{ tool | tojson }}\n{% endfor %}"
    "{% for m in messages %}<|im_start|>{{ m.role }}\n"
    "{% if m.reasoning_content %}<think>{{ m.reasoning_content }}</think>{% endif %}{{ m.content }}"
    "{% for call in m.tool_calls or [] %}"
    '<call>{"name": "{{ call.function.name }}", "arguments": {{ call.function.arguments | tojson }}}</call>'
    "{% endfor %}<|im_end|>\n{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


class Script:
    """A step that makes any model want to write these tokens."""

    name, priority = "script", 2

    def __init__(self, tokens):
        self.tokens = tokens

    def process(self, context):
        context.logits[self.tokens[min(context.step, len(self.tokens) - 1)]] += 1000


def chat_with(model, sampler=SHORT, *, template=None, **options):
    return Chat.from_transformers(
        model, with_template(template) if template else tokenizer(), sampler, **options
    )


def with_template(template, base=None):
    changed = copy.copy(base or tokenizer())
    changed.chat_template = template
    return changed


def record_inputs(model):
    seen = []
    model.get_input_embeddings().register_forward_pre_hook(
        lambda _, inputs: seen.append(inputs[0][0].tolist())
    )
    return seen


def record_evaluations(llm):
    """The number of tokens in each pass that a `Llama` makes from now on."""
    sizes, evaluate = [], llm.eval
    llm.eval = lambda tokens: (sizes.append(len(tokens)), evaluate(tokens))
    return sizes


def templated(messages):
    return tokenizer().apply_chat_template(messages, add_generation_prompt=True)["input_ids"]


def user(content):
    return {"role": "user", "content": content}


def calling(name, arguments, id="call00000"):
    call = {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}
    return {"role": "assistant", "content": None, "tool_calls": [call]}
