"""A light head on a trained network: a small perceptron for each class, over the network's inner maps."""

import json
import warnings
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import cv2
import numpy as np
import onnx
from onnx import helper, numpy_helper

from nephrolens.segmentation.learned.description import METADATA_KEY, Description
from nephrolens.segmentation.learned.eight_bit import as_input, with_outputs
from nephrolens.segmentation.learned.runtime import session_of

HIDDEN = 24
PASSES = 8
PENALTY = 4.0


@dataclass(frozen=True)
class Head:
    """Weights and biases of two layers, from a pixel's features to the log odds of a class and of its cores."""

    hidden: tuple[np.ndarray, np.ndarray]
    last: tuple[np.ndarray, np.ndarray]

    def leaning(self, log_odds: float) -> Head:
        """Towards its class, by so much."""
        return Head(self.hidden, (self.last[0], self.last[1] + (log_odds, 0)))

    def log_odds(self, features: np.ndarray) -> np.ndarray:
        return (features @ self.hidden[0] + self.hidden[1]).clip(0) @ self.last[0][:, 0] + self.last[1][0]


def fit_head(features: np.ndarray, answers: np.ndarray, weights: np.ndarray, stiffness: float) -> Head:
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.neural_network import MLPClassifier

    mean, spread = features.mean(axis=0), features.std(axis=0)
    spread += 0.3 * spread.mean()  # a map that hardly ever fires here may do so elsewhere
    perceptron = MLPClassifier([HIDDEN], alpha=PENALTY * stiffness, batch_size=min(512, len(features)), max_iter=PASSES)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # stopping early keeps it general
        perceptron.set_params(learning_rate_init=3e-3, random_state=0)
        perceptron.fit((features - mean) / spread, answers, sample_weight=(weights / weights.mean()).astype(np.float32))
    first = perceptron.coefs_[0] / spread[:, None]
    return Head((first, perceptron.intercepts_[0] - mean @ first), (perceptron.coefs_[1], perceptron.intercepts_[1]))


class Backbone:
    """One of our U-Nets, as a source of features."""

    def __init__(self, network: bytes, stages: int) -> None:
        self.network = onnx.load_from_string(network)
        nodes = self.network.graph.node
        convolution = {node.input[1]: node for node in nodes if node.op_type == "Conv"}
        follower = {node.input[0]: node.output[0] for node in nodes if node.op_type in ("BatchNormalization", "Relu")}
        finest = follower[follower[convolution["mix.0.0.weight"].output[0]]]
        # For each halving of the image, the decoder's map and the encoder's.
        self.levels = [[finest]] + [[convolution[f"rise.{k}.0.weight"].input[0]] for k in range(stages)]
        for k in range(stages):
            self.levels[k].append(convolution[f"skip.{k}.0.weight"].input[0])
        names = [name for level in self.levels for name in level]
        self.session = session_of(with_outputs(self.network, names), threads=0)
        self.widths = dict(zip(names, (len(one) for one in self._maps(np.zeros((32, 32, 3)))), strict=True))

    def _maps(self, rgb: np.ndarray) -> list[np.ndarray]:
        return [one[0] for one in self.session.run(None, {self.network.graph.input[0].name: as_input(rgb[None])})]

    def features(self, rgb: np.ndarray, points: np.ndarray) -> np.ndarray:
        """A row for each (row, column) point of an image whose sides are multiples of 32."""
        columns = []
        for one in self._maps(rgb):
            at = ((points + 0.5) * one.shape[1] / len(rgb) - 0.5).astype(np.float32)[None]
            for channels in np.array_split(one, -(-len(one) // 128)):  # OpenCV takes no more at once
                pixels = np.ascontiguousarray(channels.transpose(1, 2, 0))
                columns.append(
                    cv2.remap(pixels, at[..., 1], at[..., 0], cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE)[0]
                )
        return np.hstack(columns)

    def with_heads(self, heads: Sequence[Head], description: Description) -> bytes:
        """A model file whose outputs are those of the heads."""
        from scipy.linalg import block_diag

        nodes: list[onnx.NodeProto] = []
        constants: list[onnx.TensorProto] = []

        def node(kind: str, *inputs: str | np.ndarray, **attributes: Any) -> str:
            names = []
            for one in inputs:
                if isinstance(one, np.ndarray):
                    constants.append(
                        numpy_helper.from_array(one.astype(np.float32), f"taught.constant{len(constants)}")
                    )
                names.append(one if isinstance(one, str) else constants[-1].name)
            nodes.append(helper.make_node(kind, names, [f"taught.{len(nodes)}"], **attributes))
            return nodes[-1].output[0]

        def doubled(name: str) -> str:
            return node("Resize", name, "", np.array([1, 1, 2, 2]), mode="linear")

        first, bias = (np.concatenate([head.hidden[k] for head in heads], axis=-1) for k in range(2))
        rows = dict(zip(self.widths, np.split(first, np.cumsum(list(self.widths.values()))[:-1]), strict=True))
        total = ""
        for level in reversed(self.levels):
            total = total and doubled(total)
            for name in level:
                share = node("Conv", name, rows[name].T[..., None, None], bias / len(rows))
                total = node("Add", total, share) if total else share
        last = block_diag(*(head.last[0] for head in heads)).T[..., None, None]
        result = doubled(node("Conv", node("Relu", total), last, np.concatenate([head.last[1] for head in heads])))

        needed, kept = set(self.widths), []
        for one in reversed(self.network.graph.node):
            if needed & set(one.output):
                needed |= set(one.input)
                kept.append(one)
        constants += [tensor for tensor in self.network.graph.initializer if tensor.name in needed]
        output = helper.make_tensor_value_info(result, onnx.TensorProto.FLOAT, [1, 2 * len(heads), None, None])
        graph = helper.make_graph([*reversed(kept), *nodes], "taught", self.network.graph.input, [output], constants)
        model = helper.make_model(graph, opset_imports=self.network.opset_import, ir_version=self.network.ir_version)
        helper.set_model_props(model, {METADATA_KEY: json.dumps(asdict(description))})
        return model.SerializeToString()
