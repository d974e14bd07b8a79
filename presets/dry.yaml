# Source: NobodyWho 4, SamplerPresets.dry().
description: The default, after a penalty on repeated phrases
steps:
  - dry
  - top_k: 20
  - top_p: 0.95
  - temperature: 0.6
