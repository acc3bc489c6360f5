"""From a list of loops and calls to an ordered list of kernels and calls.

`schedule` shows the steps. `nests` describes and tidies loops, `splitting` cuts up long
reductions, `dependencies` orders everything, `fusion` merges the nests that `legality` allows and
`policy` wants, `passes` lays out each kernel as a `plan`, and `memory` decides when buffers come
and go.
"""
