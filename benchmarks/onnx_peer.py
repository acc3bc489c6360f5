"""Runs a workload in ONNX Runtime, a peer that owes nothing to PyTorch's libraries."""

from collections.abc import Callable, Sequence
from typing import Any

import onnxruntime
import torch


class AsModule(torch.nn.Module):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self.function = function

    def forward(self, *args: torch.Tensor) -> Any:
        return self.function(*args)


def onnx_call(function: Callable[..., Any], args: Sequence[torch.Tensor]) -> Callable[[], Any]:
    """Export the function, with its weights as constants, and return one call of it."""
    program = torch.onnx.export(AsModule(function).eval(), tuple(args), dynamo=True, verbose=False)
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = torch.get_num_threads()
    # Its threads may spin during a call. Afterwards they would take the cores of the next in turn.
    settings.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(program.model_proto.SerializeToString(), settings)
    names = [parameter.name for parameter in session.get_inputs()]
    feed = {name: tensor.contiguous().numpy() for name, tensor in zip(names, args, strict=True)}
    return lambda: torch.from_numpy(session.run(None, feed)[0])
