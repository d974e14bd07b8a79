# Source: NobodyWho 4, SamplerPresets.default().
description: NobodyWho's default, focused and all-purpose
steps:
  - top_k: 20
  - top_p: 0.95
  - temperature: 0.6
