"""The loop IR describes a graph once its tensors have become loops over single numbers.

An IR, or intermediate representation, is a compiler's own description of a program. Read this one
from the bottom up:

1. `symbols`, `bounds` and `simplify` are the arithmetic of sizes and indices.
2. `layout` and `dtypes` say how a tensor lies in memory, and what its elements are.
3. `values` and `ops` are formulas for one element.
4. `tensors` are tensors that have not been computed yet.
5. `program` is the list of loops and calls that they become.

`printer` shows loop bodies and `evaluate` runs them. A first reading can skip `combining` and
`scans`, which add running totals, and `provenance` and `unsimplified`, which keep notes for the
explorer.
"""
