"""How scalars and punctuation are written, as lexemes. Only here is a value's spelling narrowed."""
