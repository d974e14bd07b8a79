# Source: QwenLM/Qwen3, docs/source/getting_started/quickstart.md. It warns against greedy decoding.
# The order of the steps is that of transformers.
description: Qwen3 in thinking mode, and Thinking-2507
steps:
  - temperature: 0.6
  - top_k: 20
  - top_p: 0.95
