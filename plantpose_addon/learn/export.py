"""Networks as ONNX, so that prediction needs no torch."""

import logging
import warnings

import torch
from torch import nn


def onnx_bytes(network: nn.Module, channels: int, side: int, any_size: bool) -> bytes:
    """For one picture of `side` pixels square or, with `any_size`, of any multiples of 32."""
    network = network.to("cpu", memory_format=torch.contiguous_format).eval()
    shapes = None
    if any_size:
        rows, columns = (32 * torch.export.Dim(name, min=2, max=64) for name in ("rows", "columns"))
        shapes = ({2: rows, 3: columns},)
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        example = torch.zeros(1, channels, side, side + 32 * any_size)
        program = torch.onnx.export(
            network, (example,), dynamic_shapes=shapes, dynamo=True, verbose=False
        )
    model = program.model_proto
    # The exporter notes each node's source file, which would publish the trainer's folders.
    for part in (
        model,
        model.graph,
        *model.graph.node,
        *model.graph.value_info,
        *model.graph.input,
        *model.graph.output,
        *model.graph.initializer,
    ):
        del part.metadata_props[:]
    return model.SerializeToString()
