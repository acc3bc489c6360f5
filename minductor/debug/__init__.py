"""These tools look inside a compilation. The compiler imports nothing from here.

`divergence/` finds the stage that made a wrong number, and `graphs.py` hands over a function's ATen
graphs. `profile.py`, `why_not.py`, `traffic.py`, `lineage.py` and `evaluation.py` answer questions
about a graph that has been compiled, for `Trace` and for the explorer, and `sizes.py` keeps guesses
out of their answers. `isolation.py`, `protection.py` and `rerun.py` keep all this from disturbing
the user's program.
"""
