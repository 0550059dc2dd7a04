"""A network in 8-bit arithmetic, which a CPU runs several times faster.

It is made in memory from the float one and the range of each of its maps, which a model file keeps from the tissue that
it was trained on. ONNX Runtime's own quantiser works through temporary files, and takes seconds.
"""

import json
from collections.abc import Iterable, Iterator, Sequence

import cv2
import numpy as np
import onnx
from onnx import helper, numpy_helper

from nephrolens.segmentation.learned.byte_graph import ByteGraph, Grid, run
from nephrolens.segmentation.learned.description import Description
from nephrolens.segmentation.learned.runtime import session_of

RANGES_KEY = "nephrolens.ranges"
SIDE = 256
CELL_BYTES = 2 * 2 * 3
MAX_LOG_ODDS = 12.0
MAKE_MAPS = ("Conv", "BatchNormalization", "Add", "Relu")
MOVE_MAPS = ("MaxPool", "Resize")

type Ranges = dict[str, tuple[float, float]]


def as_input(rgb: np.ndarray) -> np.ndarray:
    """A stack of RGB images as an ImageNet encoder takes it."""
    mean, std = (np.array(one, np.float32)[:, None, None] for one in (Description.mean, Description.std))
    return (np.ascontiguousarray(rgb.transpose(0, 3, 1, 2), np.float32) - mean) / std


def _generated_tissue() -> Iterator[np.ndarray]:
    from nephrolens.datasets.synthetic import generate

    for seed in range(12):
        field = generate(seed, SIDE, seed % 4 / 3, 0.5 * (1 + seed % 3)).image / 255
        yield (255 * field ** (0.6, 1, 1.7, 2.6)[seed // 3]).astype(np.uint8)


def with_outputs(network: onnx.ModelProto, names: Iterable[str]) -> bytes:
    """The network, returning some of its inner maps in place of its result."""
    opened = onnx.ModelProto()
    opened.CopyFrom(network)
    del opened.graph.output[:]
    opened.graph.output.extend(helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in names)
    return opened.SerializeToString()


def _ranges(network: onnx.ModelProto, images: Iterable[np.ndarray]) -> Ranges:
    nodes, entry = network.graph.node, network.graph.input[0].name
    fused = {node.input[0] for node in nodes if node.op_type in ("BatchNormalization", "Relu")}
    names = [node.output[0] for node in nodes if node.op_type in MAKE_MAPS and node.output[0] not in fused]
    session = session_of(with_outputs(network, names), threads=0)
    seen = np.array([[(m.min(), m.max()) for m in session.run(None, {entry: as_input(rgb[None])})] for rgb in images])
    extremes = zip(seen[..., 0].min(axis=0).tolist(), seen[..., 1].max(axis=0).tolist(), strict=True)
    ranges = dict(zip(names, extremes, strict=True))
    for node in nodes:  # the steps are better spent where the network is in doubt
        if node.op_type in ("DepthToSpace", "Resize") and node.output[0] == network.graph.output[0].name:
            ranges[node.input[0]] = (-MAX_LOG_ODDS, MAX_LOG_ODDS)
    return ranges


def calibrated(network: bytes, images: Iterable[np.ndarray]) -> bytes:
    """The model file, with the ranges that its maps take on some RGB images whose sides are multiples of 32."""
    model = onnx.load_from_string(network)
    known = {entry.key: entry.value for entry in model.metadata_props}
    helper.set_model_props(model, known | {RANGES_KEY: json.dumps(_ranges(model, images))})
    return model.SerializeToString()


def _folded(graph: onnx.GraphProto) -> Iterator[tuple[onnx.NodeProto, np.ndarray | None, np.ndarray | None]]:
    """The nodes, with the float kernel and bias of each convolution, which have taken in its batch norm.

    A rectifier needs no node either: its map has no bytes for what is below zero.
    """
    weights = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    weights |= {node.output[0]: weights[node.input[0]] for node in graph.node if node.op_type == "Cast"}
    norms = {node.input[0]: node for node in graph.node if node.op_type == "BatchNormalization"}
    rectified = {node.input[0]: node.output[0] for node in graph.node if node.op_type == "Relu"}
    for node in graph.node:
        kernel = bias = None
        if node.op_type == "Conv":
            kernel = weights[node.input[1]].astype(np.float32)
            bias = weights.get([*node.input, ""][2], np.zeros(len(kernel), np.float32))
            if norm := norms.get(node.output[0]):
                scale, shift, mean, variance = (weights[name] for name in norm.input[1:])
                gain = scale / np.sqrt(variance + helper.get_node_attr_value(norm, "epsilon"))
                kernel, bias = kernel * gain[:, None, None, None], shift + gain * (bias - mean)
                node.output[0] = norm.output[0]
        if node.op_type not in ("Cast", "Constant", "BatchNormalization", "Relu"):
            node.output[0] = rectified.get(node.output[0], node.output[0])
            yield node, kernel, bias


class EightBit:
    """One of our networks, quantised. One that holds no ranges takes them from generated tissue, pale to dark.

    It takes the pixels' own bytes. Maps of few channels are slow, so the image goes in as cells of 2 x 2 pixels, and a
    U-Net's result comes out as such cells, which are unpacked here.
    """

    def __init__(
        self,
        network: bytes,
        threads: int,
        mean: Sequence[float] = Description.mean,
        std: Sequence[float] = Description.std,
    ) -> None:
        model = onnx.load_from_string(network)
        stored = {entry.key: entry.value for entry in model.metadata_props}.get(RANGES_KEY)
        ranges: Ranges = json.loads(stored) if stored else _ranges(model, _generated_tissue())
        entry, result, graph = model.graph.input[0].name, model.graph.output[0].name, ByteGraph(model)
        cells = next((node.input[0] for node in model.graph.node if node.op_type == "DepthToSpace"), None)
        graph.grids = {name: Grid.spanning(*span) for name, span in ranges.items()} | {entry: Grid(1, 0)}
        for node, kernel, bias in _folded(model.graph):
            source, name = node.input[0], node.output[0]
            if node.op_type in MOVE_MAPS:
                graph.grids[name] = graph.grids[source]
            if kernel is not None and bias is not None:
                centre = np.zeros(kernel.shape[1])
                if source == entry:
                    kernel = self._over_cells(node, kernel / np.array(std, np.float32)[:, None, None])
                    centre, graph.widths[entry] = np.resize(mean, CELL_BYTES), CELL_BYTES
                if name == cells:  # the fast convolutions give 16 channels at a time
                    self._outputs, spare = len(kernel) // 4, (0, -len(kernel) % 16)
                    kernel, bias = np.pad(kernel, [spare, (0, 0), (0, 0), (0, 0)]), np.pad(bias, spare)
                graph.convolve(node, kernel, bias, centre)
                continue
            graph.widths[name] = graph.widths[source]
            if node.op_type == "Resize" and helper.get_node_attr_value(node, "mode") == b"nearest":
                graph.double(source, name)
            elif node.op_type == "MaxPool":
                graph.pool(node)
            elif node.op_type != "DepthToSpace":
                graph.apply(node)
        self._values = None
        if cells:
            self._values = (np.arange(256, dtype=np.float32) - graph.grids[cells].zero) * graph.grids[cells].step
        result = cells or (graph.values_of(result) if result in graph.grids else result)
        self._entry, self._mean, self._threads = entry, tuple(mean), threads
        self._steps = list(graph.steps(result, threads))

    def _over_cells(self, node: onnx.NodeProto, kernel: np.ndarray) -> np.ndarray:
        """The first convolution, whose stride is 2, as one with a stride of 1."""
        del node.attribute[:]
        self._reach, even = kernel.shape[2] // 2, np.pad(kernel, [(0, 0), (0, 0), (0, 1), (0, 1)])
        side = even.shape[2] // 2
        return even.reshape(-1, 3, side, 2, side, 2).transpose(0, 3, 5, 1, 2, 4).reshape(-1, CELL_BYTES, side, side)

    def _in_cells(self, rgb: np.ndarray) -> np.ndarray:
        framed = cv2.copyMakeBorder(rgb, *[self._reach] * 4, cv2.BORDER_CONSTANT, value=self._mean)
        pairs = framed.reshape(len(framed) // 2, 2, -1).view("V6")
        return pairs.transpose(0, 2, 1).copy().view(np.uint8)

    def _run(self, rgb: np.ndarray, then_shrink: bool = False) -> np.ndarray:
        return run(self._steps, {self._entry: self._in_cells(rgb)[None]}, self._threads, then_shrink)[0]

    def release(self) -> None:
        """Give back the memory that the runtime keeps from its largest image."""
        self._run(np.zeros((32, 32, 3), np.uint8), then_shrink=True)

    def __call__(self, rgb: np.ndarray, chosen: Sequence[int] | None = None) -> np.ndarray:
        """The outputs for one image of bytes, or the `chosen` ones, channels first."""
        result = self._run(rgb)
        if self._values is None:
            return result if chosen is None else result[list(chosen)]
        pairs = result.view(np.uint16).reshape(*result.shape[:2], -1, 2).transpose(2, 0, 3, 1)
        planes = np.array([pairs[k] for k in chosen or range(self._outputs)]).view(np.uint8)
        return cv2.LUT(planes.reshape(-1, planes.shape[-1]), self._values).reshape(len(planes), 2 * len(result), -1)
