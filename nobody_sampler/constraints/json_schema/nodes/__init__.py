"""Pass 4: from shapes that have a value to the nodes that the parser runs, built as a text reaches them.

"An object that has had the key a, and still needs b" is one node.
"""
