"""Pass 1: from keywords to a formula. A new keyword goes into `keywords.py`.

`{"type": "string", "not": {"const": "x"}}` becomes `AllOf([Atom(any string), Not(Atom("x"))])`.
"""
