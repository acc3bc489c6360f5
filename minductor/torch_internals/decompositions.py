"""Borrows PyTorch's decompositions: functions that compute one operator with simpler ones.

A table of them is a mapping from an operator to its function.
"""

from torch import _decomp, _prims_common, _refs

# The table of all the decompositions that PyTorch has.
every_decomposition = _decomp.decomposition_table
# Returns the table that leaves only Core ATen, a subset that the other operators can be written in.
core_aten_decompositions = _decomp.core_aten_decompositions
# Returns the table for a list of operators.
get_decompositions = _decomp.get_decompositions

# `torch.index_fill`, written in Python with simpler operators.
reference_index_fill = _refs.index_fill
# Returns channels-last or contiguous, whichever a tensor's strides are nearer to.
suggest_memory_format = _prims_common.suggest_memory_format
