"""Names the operators that `torch.nn.attention.flex_attention` leaves in a graph."""

from torch import _higher_order_ops

# Takes query, key, value, score_mod, block_mask, scale, kernel_options, and a tuple for each mod of
# the values that it captures. `block_mask` is a tuple that ends with the mask_mod.
FLEX_ATTENTION = _higher_order_ops.flex_attention
FLEX_ATTENTION_BACKWARD = _higher_order_ops.flex_attention_backward
