"""A network whose maps are bytes, built node by node, and run in steps by ONNX Runtime and by our own convolution."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

from nephrolens.segmentation.learned import winograd
from nephrolens.segmentation.learned.runtime import session_of, shrinking

RUNTIME_OPERATORS = helper.make_opsetid("com.microsoft", 1)
MAX_WEIGHT = 63  # seven bits can't overflow on any processor
LEAST_WEIGHT = 2e-6  # for each step of a map: the bias of a dead channel must still fit in 32 bits


class Grid(NamedTuple):
    """How the bytes of a map stand for its values."""

    step: float
    zero: int

    @classmethod
    def spanning(cls, low: float, high: float) -> Grid:
        low, high = min(low, 0), max(high, 1e-3)
        return cls((high - low) / 255, round(-255 * low / (high - low)))

    def as_constants(self) -> tuple[np.ndarray, np.ndarray]:
        return np.array(self.step, np.float32), np.array(self.zero, np.uint8)


class Step(NamedTuple):
    """An ONNX Runtime session or a convolution of ours, and the names of the maps that it reads and makes."""

    engine: Any
    input: list[str]
    output: list[str]


class ByteGraph:
    """Each map is bytes with the channels last. The runtime fuses away the conversions between its own nodes."""

    def __init__(self, original: onnx.ModelProto) -> None:
        self.grids: dict[str, Grid] = {}
        self.widths: dict[str, int] = {}
        self._original, self._constants = original, list(original.graph.initializer)
        self._nodes: list[onnx.NodeProto | Step] = []

    def _add(self, kind: str, *inputs: str | np.ndarray, result: str = "", **attributes: Any) -> str:
        names = []
        for one in inputs:
            if not isinstance(one, str):
                self._constants.append(numpy_helper.from_array(one, f"constant{len(self._constants)}"))
            names.append(one if isinstance(one, str) else self._constants[-1].name)
        self._nodes.append(helper.make_node(kind, names, [result or f"step{len(self._nodes)}"], **attributes))
        return self._nodes[-1].output[0]

    def values_of(self, name: str) -> str:
        """A map as floats, with the channels first."""
        planes = self._add("Transpose", name, perm=[0, 3, 1, 2])
        return self._add("DequantizeLinear", planes, *self.grids[name].as_constants())

    def apply(self, node: onnx.NodeProto) -> None:
        """A float node, between maps. Its result stays float if it has no grid."""
        node.input[:] = [self.values_of(name) if name in self.grids else name for name in node.input]
        self._nodes.append(node)
        if (name := node.output[0]) in self.grids:
            node.output[0] = f"{name}.exact"
            planes = self._add("QuantizeLinear", node.output[0], *self.grids[name].as_constants())
            self._add("Transpose", planes, result=name, perm=[0, 2, 3, 1])

    def pool(self, node: onnx.NodeProto) -> None:
        """The runtime's own operator for this layout. It is 40 times as fast, and not always chosen for `MaxPool`."""
        how = {name: helper.get_node_attr_value(node, name) for name in ("kernel_shape", "strides", "pads")}
        self._add("NhwcMaxPool", node.input[0], result=node.output[0], domain=RUNTIME_OPERATORS.domain, **how)

    def double(self, source: str, result: str) -> None:
        """Each pixel four times. Copies of whole pixels and rows are quicker than `Resize`."""
        wide = self._add(
            "Reshape", self._add("Concat", source, source, axis=3), np.array([0, 0, -1, self.widths[source]])
        )
        rows = self._add("Unsqueeze", self._add("Squeeze", wide, np.array([0])), np.array([1]))
        self._add("Reshape", self._add("Concat", rows, rows, axis=1), np.array([1, -1, 0, 0]), result=result)

    def convolve(self, node: onnx.NodeProto, kernel: np.ndarray, bias: np.ndarray, centre: np.ndarray) -> None:
        """A convolution of a map less its `centre`, with its weights rounded."""
        source, result = self.grids[node.input[0]], self.grids[node.output[0]]
        step = np.abs(kernel).max(axis=(1, 2, 3)).clip(LEAST_WEIGHT / source.step).astype(np.float32) / MAX_WEIGHT
        whole, bias_step = np.rint(kernel.T / step).T.astype(np.int8), step * source.step
        bias = np.rint(bias / bias_step - whole.sum(axis=(2, 3)) @ centre).astype(np.int32)
        self.widths[node.output[0]] = len(kernel)
        if not source.zero and (border := winograd.border_of(node, whole)) is not None:
            convolution = winograd.Convolution(whole, bias, bias_step / np.float32(result.step), result.zero, border)
            self._nodes.append(Step(convolution, node.input[:1], node.output[:1]))
            return
        node.input[1:] = [
            self._add("DequantizeLinear", one, own, np.zeros(len(own), one.dtype), axis=0)
            for one, own in ((whole, step), (bias, bias_step))
        ]
        self.apply(node)

    def steps(self, result: str, threads: int) -> Iterator[Step]:
        """Our convolutions, and a session for each stretch of nodes between them."""
        done = 0
        for is_ours, stretch in groupby(self._nodes, lambda node: isinstance(node, Step)):
            nodes: list[Any] = list(stretch)
            done += len(nodes)
            wanted = {result, *(name for node in self._nodes[done:] for name in node.input)}
            yield from nodes if is_ours else [self._session(nodes, wanted, threads)]

    def _session(self, nodes: list[onnx.NodeProto], wanted: set[str], threads: int) -> Step:
        read, made = {name for node in nodes for name in node.input}, {node.output[0] for node in nodes}
        inputs, outputs = sorted(read & set(self.grids) - made), sorted(made & wanted)
        graph = helper.make_graph(
            nodes,
            "eight_bit",
            [
                helper.make_tensor_value_info(name, onnx.TensorProto.UINT8, [1, None, None, self.widths[name]])
                for name in inputs
            ],
            list(map(helper.make_empty_tensor_value_info, outputs)),
            [tensor for tensor in self._constants if tensor.name in read],
        )
        model = helper.make_model(
            graph, opset_imports=[*self._original.opset_import, RUNTIME_OPERATORS], ir_version=self._original.ir_version
        )
        return Step(session_of(model.SerializeToString(), threads), inputs, outputs)


def run(steps: list[Step], maps: dict[str, np.ndarray], threads: int, then_shrink: bool = False) -> np.ndarray:
    """The last map. The others are let go as soon as no step is left that reads them."""
    with ThreadPoolExecutor(threads, thread_name_prefix="nephrolens") as pool:
        for n, step in enumerate(steps):
            if isinstance(step.engine, winograd.Convolution):
                made = [step.engine(maps[step.input[0]], pool, threads)]
            else:
                given = {name: maps[name] for name in step.input}
                made = step.engine.run(None, given, shrinking() if then_shrink else None)
            maps |= zip(step.output, made, strict=True)
            maps = {name: own for name, own in maps.items() if any(name in later.input for later in steps[n + 1 :])}
    return made[0]
