# yzma's guide advises a temperature near 1 for creative text. min_p keeps that coherent.
description: Stories and ideas
steps:
  - min_p: 0.05
  - temperature: 1.05
