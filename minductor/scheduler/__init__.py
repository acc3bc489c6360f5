"""The scheduler turns a list of loops and ATen calls into an ordered list of kernels and calls.

Start with `schedule`, which runs the steps. The other files are, in reading order:

    accesses       how loops read and write memory
    nests          loops as the scheduler sees them, and how they are simplified
    splitting      cuts a long reduction in two
    dependencies   works out what must run before what
    fusion         merges loop nests, if `legality` allows it and `policy` wants it
    passes         lays out each nest as a kernel, in the form that `plan` defines
    memory         decides when buffers are made, reused and freed, with help from `overwriting`

`contractions` has the rules for matrix products, and `attention` joins two of them and a softmax.
Two files are for targets: `independence` tests whether a loop's iterations can all run at once, and
`scans` writes running totals out as plain loops.
`plan_passes` runs a user's rewrites of plans, which `builders` make and `validation` checks.
Inductor does most of this in `scheduler.py`.
"""
