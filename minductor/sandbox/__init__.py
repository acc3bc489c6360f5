"""Runs somebody's code in another process, so that a crash or an endless loop ends only that.

The exercise checks run a learner's answer here, and the conformance suite runs a new target.

`parcel` copies the code, even if it was typed into a notebook. `process` starts the other process
and waits for it, and `worker` is what that process runs. Inductor does the same when it times
kernels that may crash, in `autotune_process.py`.
"""
