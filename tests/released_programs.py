"""The functions that the modules in release_1/generated/ were compiled from."""

import torch
import torch.nn.functional as F


def layer(x, weight, bias):
    return torch.softmax(F.gelu(x @ weight + bias), dim=-1).t()


def lookup(table, ids):
    return table[ids].tanh().sum(dim=1)


def assorted(x, n):
    """It needs many of the runtime's small functions."""
    return (
        F.pad(x, (1, 2)).sin() + 1,
        torch.maximum(x.atan(), -x).amin(dim=0),
        x.cos().prod(dim=1),
        (x * 9).to(torch.int32) * n - n // (n.abs() + 1) + n % 3,
        x.to(torch.bfloat16) * 2,
        x.to(torch.float16) + 1,
    )
