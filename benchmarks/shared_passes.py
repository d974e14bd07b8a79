"""Several samplers on a batch of prompts, with a real model in float32."""

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, DynamicCache

from nobody_sampler import Vocabulary


class Runner:
    def __init__(self, name):
        self.model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
        self.tokenizer = AutoTokenizer.from_pretrained(name, padding_side="left")
        self.vocabulary = Vocabulary.from_tokenizer(self.tokenizer)

    def encode(self, messages, **options):
        return self.tokenizer.apply_chat_template(messages, add_generation_prompt=True, **options)[
            "input_ids"
        ]

    @torch.no_grad()
    def generate(self, prompts, samplers, most):
        """`samplers` has, under each name, a sampler for each prompt. Gives their tokens in the same shape.

        Samplers share a row of the batch for as long as they pick the same tokens, which saves most passes.
        """
        inputs = self.tokenizer.pad({"input_ids": prompts}, return_tensors="pt")
        fed, seen, cache = inputs["input_ids"], inputs["attention_mask"], DynamicCache()
        written = {name: [[] for _ in prompts] for name in samplers}
        rows = [[(samplers[name][i], written[name][i]) for name in samplers] for i in range(len(prompts))]
        for _ in range(most):
            places = (seen.cumsum(1) - 1).clamp(min=0)[:, -fed.shape[1] :]
            logits = self.model(fed, seen, places, cache, logits_to_keep=1).logits[:, -1].numpy()
            branches = {}
            for row, sharers in enumerate(rows):
                for sampler, tokens in sharers:
                    token = sampler.sample(logits[row])
                    if token not in self.vocabulary.eos_ids:
                        tokens.append(token)
                    if not sampler.finish_reason:
                        branches.setdefault((row, token), []).append((sampler, tokens))
            if not branches:
                break
            parents = [row for row, _ in branches]
            if parents != list(range(len(rows))):
                cache.batch_select_indices(torch.tensor(parents))
            rows, seen = list(branches.values()), torch.nn.functional.pad(seen[parents], (0, 1), value=1)
            fed = torch.tensor([[token] for _, token in branches])
        return written

    def text(self, tokens):
        return self.vocabulary.decode(tokens).decode(errors="replace")
