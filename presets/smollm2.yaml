# Source: the example in the model card of HuggingFaceTB/SmolLM2-135M-Instruct.
# The order is that of transformers, which the example uses.
description: SmolLM2 Instruct
steps:
  - temperature: 0.2
  - top_p: 0.9
