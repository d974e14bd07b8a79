# Source: deepseek-ai/DeepSeek-R1, README. It advises 0.5 to 0.7.
description: DeepSeek-R1 and its distils
steps:
  - temperature: 0.6
