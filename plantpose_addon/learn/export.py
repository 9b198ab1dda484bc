"""Networks as ONNX, so that prediction needs no torch."""

import logging
import warnings

import numpy as np
import onnx
import torch
from onnxscript import optimizer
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
            network, (example,), dynamic_shapes=shapes, dynamo=True, optimize=False, verbose=False
        )
    # The exporter's own optimiser would merge the batch norms away, and training needs them back.
    optimizer.fold_constants(program.model, onnx_shape_inference=True)
    optimizer.remove_unused_nodes(program.model)
    model = program.model_proto
    _halve_weights(model.graph)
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


def _halve_weights(graph: onnx.GraphProto) -> None:
    """Store filters and matrices in 16 bits. ONNX Runtime widens them once, as it loads them."""
    wide = {}
    for tensor in graph.initializer:
        values = onnx.numpy_helper.to_array(tensor)
        if values.dtype == np.float32 and values.ndim > 1 and tensor.name.endswith(".weight"):
            wide[tensor.name] = f"{tensor.name}.wide"
            tensor.CopyFrom(onnx.numpy_helper.from_array(values.astype(np.float16), tensor.name))
    for node in graph.node:
        node.input[:] = [wide.get(name, name) for name in node.input]
    for info in graph.value_info:
        info.name = wide.get(info.name, info.name)
    for name, widened in wide.items():
        cast = onnx.helper.make_node("Cast", [name], [widened], to=onnx.TensorProto.FLOAT)
        graph.node.insert(0, cast)


def weights_in(network: bytes) -> dict[str, torch.Tensor]:
    """An exported network's weights, by their names in torch."""
    stored = onnx.load_from_string(network).graph.initializer
    inside = (tensor for tensor in stored if tensor.data_location == onnx.TensorProto.DEFAULT)
    return {tensor.name: torch.tensor(onnx.numpy_helper.to_array(tensor)) for tensor in inside}
