# Source: llama.cpp's default parameters, without the steps that they switch off.
description: llama.cpp's default chain
steps:
  - top_k: 40
  - top_p: 0.95
  - min_p: 0.05
  - temperature: 0.8
