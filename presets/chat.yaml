# The temperature is the one that yzma's guide advises for chat.
description: Conversation
extends: llama_cpp
adjust: {temperature: 0.7}
