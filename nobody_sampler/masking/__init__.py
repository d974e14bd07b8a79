"""The mask engine, in five floors: `languages`, `automata`, `parsing`, `masks` and `matching`.

Each imports only those before it, and is used through the names in its `__init__`, which also explains it.
"""
