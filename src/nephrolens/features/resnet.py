"""ImageNet ResNet-18 as a description of tissue patches, in 8-bit arithmetic and without PyTorch."""

import hashlib
import logging
from collections.abc import Callable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import platformdirs

from nephrolens.errors import InputError, reading
from nephrolens.io.atomic import write_bytes
from nephrolens.segmentation.learned.description import ENCODER, Description
from nephrolens.segmentation.learned.model import session_of

PATCH = 256
RECIPE = b"1"  # a change here has the cached network made again


def weights_file(weights: str | Path | None) -> Path:
    """The file in a user's folder, or the one fetched once from Hugging Face. Nothing is sent but its name."""
    if weights:
        return Path(weights) / "model.safetensors" if Path(weights).is_dir() else Path(weights)
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    cached = try_to_load_from_cache(ENCODER, "model.safetensors")
    try:
        return Path(cached if isinstance(cached, str) else hf_hub_download(ENCODER, "model.safetensors"))
    except Exception as error:  # the client's errors have no common base
        raise InputError(
            f"The weights of {ENCODER} can't be fetched from Hugging Face: connect once, name a folder that holds "
            "its model.safetensors (--weights), or choose --embedding features."
        ) from error


def float_network(path: Path) -> Any:
    """The ONNX graph up to the mean of the last block, with each batch norm folded into its convolution."""
    from onnx import TensorProto, helper, numpy_helper
    from safetensors.numpy import load_file

    weights, constants = load_file(path), []
    nodes: list[Any] = []

    def node(kind: str, *inputs: str, **attributes: Any) -> str:
        nodes.append(helper.make_node(kind, inputs, [f"n{len(nodes)}"], **attributes))
        return nodes[-1].output[0]

    def convolve(x: str, conv: str, norm: str, stride: int) -> str:
        gain = weights[f"{norm}.weight"] / np.sqrt(weights[f"{norm}.running_var"] + 1e-5)
        kernel = weights[f"{conv}.weight"] * gain[:, None, None, None]
        bias = weights[f"{norm}.bias"] - gain * weights[f"{norm}.running_mean"]
        constants.extend([numpy_helper.from_array(kernel, conv), numpy_helper.from_array(bias, norm)])
        return node("Conv", x, conv, norm, strides=[stride] * 2, pads=[kernel.shape[-1] // 2] * 4)

    x = node("Relu", convolve("patches", "conv1", "bn1", 2))
    x = node("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for stage, place in np.ndindex(4, 2):
        block, stride = f"layer{stage + 1}.{place}", 2 if stage and not place else 1
        y = node("Relu", convolve(x, f"{block}.conv1", f"{block}.bn1", stride))
        y = convolve(y, f"{block}.conv2", f"{block}.bn2", 1)
        x = convolve(x, f"{block}.downsample.0", f"{block}.downsample.1", 2) if stride > 1 else x
        x = node("Relu", node("Add", x, y))
    ends = [
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, ["count", *shape])]
        for name, shape in (("patches", (3, PATCH, PATCH)), (node("GlobalAveragePool", x), (512, 1, 1)))
    ]
    graph = helper.make_graph(nodes, "resnet18", ends[0], ends[1], constants)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9)


def as_input(rgb: np.ndarray) -> np.ndarray:
    mean, std = (np.array(one, np.float32)[:, None, None] for one in (Description.mean, Description.std))
    return (np.ascontiguousarray(rgb.transpose(0, 3, 1, 2), np.float32) - mean) / std


def _quantised(network: Any, examples: np.ndarray) -> bytes:
    from onnxruntime import quantization

    class Examples(quantization.CalibrationDataReader):
        batches: Iterator[dict[str, np.ndarray]] = ({"patches": as_input(one[None])} for one in examples)

        def get_next(self) -> dict[str, np.ndarray] | None:
            return next(self.batches, None)

    def is_not_advice(record: logging.LogRecord) -> bool:
        return "pre-processing" not in record.getMessage()

    logging.getLogger().addFilter(is_not_advice)
    with TemporaryDirectory() as scratch:
        # Seven-bit weights can't overflow on any processor, so all give the same numbers.
        quantization.quantize_static(
            network,
            path := Path(scratch) / "network.onnx",
            Examples(),
            op_types_to_quantize=["Conv", "Relu", "Add", "MaxPool"],
            per_channel=True,
            reduce_range=True,
            activation_type=quantization.QuantType.QUInt8,
        )
        logging.getLogger().removeFilter(is_not_advice)
        return path.read_bytes()


def embedder(path: Path, examples: Callable[[], np.ndarray]) -> Callable[[np.ndarray], np.ndarray]:
    """A function from RGB patches to 512 numbers each. Fixed `examples` set the 8-bit ranges, once."""
    with reading(path, "ResNet-18 weights"):
        key = hashlib.blake2b(RECIPE + path.read_bytes(), digest_size=8).hexdigest()
        cached = platformdirs.user_cache_path("nephrolens", appauthor=False) / f"resnet18-{key}.onnx"
        if not cached.is_file():
            write_bytes(cached, _quantised(float_network(path), examples()))
    session = session_of(cached, threads=1)
    return lambda rgb: session.run(None, {"patches": as_input(rgb)})[0][:, :, 0, 0]
