# Source: openai/gpt-oss, README: temperature 1 and top-p 1, which is the model's own distribution.
description: gpt-oss
steps: []
