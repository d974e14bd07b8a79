"""Constrained generation over a Ray Data set, with a pool of actors that each load the model once.

    pip install ".[transformers]" "ray[data]"
    python examples/ray_data.py [MODEL]

A config is a small value that pickles, so it is simply an argument of the actor. Each row gets its own seed
from its id, so its answer does not depend on which actor takes it, or after which other rows.
"""

import json
import os
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

from nobody_sampler import build_sampler
from nobody_sampler.runtimes.transformers import generate_kwargs

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SCHEMA = {
    "type": "object",
    "properties": {"product": {"type": "string", "maxLength": 20}, "liked": {"type": "boolean"}},
    "required": ["product", "liked"],
    "additionalProperties": False,
}
CONFIG = (
    build_sampler()
    .min_p(0.1)
    .temperature(0.7)
    .constrain_with_json_schema(SCHEMA)
    .max_tokens(24)
    .may_shorten()
    .build()
)
REVIEWS = [
    "The kettle boils fast and looks great.",
    "These headphones broke after two days.",
    "A wonderful tent: dry all through a storm.",
    "The lamp flickers, so I sent it back.",
]
ROWS = [{"id": index, "review": review} for index, review in enumerate(REVIEWS)]


class Extractor:
    """Adds `answer`, `finish_reason`, `altered` and `overruled` to a row. It knows nothing of Ray."""

    def __init__(self, model, config):
        from transformers import AutoModelForCausalLM, AutoTokenizer

        self.model = AutoModelForCausalLM.from_pretrained(model, dtype="float32")
        self.tokenizer = AutoTokenizer.from_pretrained(model)
        self.config = config

    def __call__(self, row):
        messages = [{"role": "user", "content": f"Describe this review as JSON: {row['review']}"}]
        inputs = self.tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt")
        kwargs = generate_kwargs(self.config.replace(seed=int(row["id"])), self.model, self.tokenizer)
        (answer,) = kwargs.answers(self.model.generate(**inputs, **kwargs))
        return {
            **row,
            "answer": answer.text,
            "finish_reason": answer.finish_reason,
            "altered": answer.altered,
            "overruled": list(answer.overruled),
        }


def extract_on_ray(rows, model, config, actors=2):
    """Map `Extractor` over the rows, on whichever Ray this process is connected to."""
    import ray.data

    pool = ray.data.ActorPoolStrategy(size=actors)
    answers = ray.data.from_items(rows).map(Extractor, fn_constructor_args=(model, config), compute=pool)
    return sorted(answers.take_all(), key=lambda row: row["id"])


@contextmanager
def private_ray(cpus):
    """A Ray on this machine that listens on loopback alone and contacts nothing else.

    Enter it before anything imports `ray`, which reads some of these variables on import.
    """
    with tempfile.TemporaryDirectory() as home:
        # Without this file Ray calls cloud metadata addresses, even with statistics off.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        variables = {
            "HOME": home,
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on Linux too: use 127.0.0.1, seek no other address
            "RAY_USAGE_STATS_ENABLED": "0",
        }
        with mock.patch.dict(os.environ, variables):
            import ray

            ray.init(address="local", num_cpus=cpus, include_dashboard=False, object_store_memory=200 * 2**20)
            try:
                yield
            finally:
                ray.shutdown()


def main(model=MODEL):
    from huggingface_hub import snapshot_download

    # Download once here, and not once in each actor.
    folder = (
        model
        if Path(model).is_dir()
        else snapshot_download(model, allow_patterns=["*.json", "*.safetensors"])
    )
    with private_ray(cpus=2):
        rows = extract_on_ray(ROWS, str(Path(folder).resolve()), CONFIG)
    for row in rows:
        print(json.dumps(row))


if __name__ == "__main__":
    main(*sys.argv[1:])
