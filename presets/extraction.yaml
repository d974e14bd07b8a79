# Give it a schema. A penalty would push the model away from the words that it has to copy, so there is none.
description: Copy facts from a text into a schema
terminal: greedy
max_tokens: 1024
max_reasoning_tokens: 512
stop_loops: true
