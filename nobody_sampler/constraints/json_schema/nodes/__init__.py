"""Pass 4: from shapes that have a value to the nodes that the parser runs, built as a text reaches them.

"An object that has had the key a, and still needs b" is one node. The nodes know no punctuation: a `Notation`
gives them JSON's, or that of a tool style. Its `Syntax` reads a text back into values and parts.
"""
