# The temperature is the one that yzma's guide advises for facts.
description: Questions with one right answer
extends: llama_cpp
adjust: {temperature: 0.2}
