"""The loop IR: what a graph looks like once its tensors have become loops over scalars.

Read it from the bottom up. `symbols`, `bounds` and `simplify` are index arithmetic. `values` and
`ops` are scalar expressions. `tensors` are tensors that have not been computed yet, and `program`
is the list of loops and calls that they become. `printer` and `evaluate` show and run loop bodies.
"""
