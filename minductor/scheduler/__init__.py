"""From a list of loops and calls to an ordered list of kernels and calls.

`schedule` shows the steps. `nests` describes and tidies loops, `splitting` cuts up long
reductions, `dependencies` orders everything, `legality` and `fusion` merge nests, `passes` lays
out each kernel as a `plan`, and `memory` decides when buffers come and go.
"""
