# Source: the defaults of Meta's reference code, llama-models 0.3.0, which applies the temperature first.
description: Llama 3.x and Llama 4
steps:
  - temperature: 0.6
  - top_p: 0.9
