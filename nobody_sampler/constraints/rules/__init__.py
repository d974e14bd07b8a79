"""From EBNF to the mask engine, for every front end that has no need of lazy rules.

A front end builds `expressions`. `folding` joins their regular parts into languages, `cutting` cuts those
where tokens are cheapest to sort, and `nodes` lays the result out as the engine's state machines.
`carrying` copies rules where one terminal bears on the next, and `tracing` finds their parts in a text.
"""
