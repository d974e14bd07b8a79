# A preset as format version 1 writes it. Every later release must read it to the same config.
version: 1
steps:
- dry: 0.8
- logit_bias: {'3': -inf, '7': 1.5}
- top_p: {top_p: 0.9, min_keep: 2}
- infill
terminal:
  mirostat_v2: {tau: 4.0, eta: 0.2}
seed: null
max_tokens: 200
stop_token_ids: [5]
constraint:
  json_schema:
    type: object
    properties:
      'no': {const: 1}
  key_order: any
  after: </think>
