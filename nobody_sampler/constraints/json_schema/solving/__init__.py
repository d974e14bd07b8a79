"""Pass 3: which schemas have a value at all, a short one for each, and how to finish an array or object.

For `{"required": ["a"]}` the example is `{"a":0}`. Examples are what the token budget finishes a text with.
"""
