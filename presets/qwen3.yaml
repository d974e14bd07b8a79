# Source: QwenLM/Qwen3, docs/source/getting_started/quickstart.md.
description: Qwen3 in non-thinking mode, and Instruct-2507
extends: qwen3_thinking
adjust: {temperature: 0.7, top_p: 0.8}
