"""The deep graph convolutional network (DGCNN) that CluSA trains on the patches of each core."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

WIDTHS = (32, 32, 32, 1)
MIN_KEPT, MAX_KEPT = 10, 60
STEPS = 200
CORES_AT_ONCE = 8


class Graph(NamedTuple):
    """A number for each patch, and the pairs of positions that touch."""

    values: np.ndarray
    pairs: np.ndarray


class _Batch:
    """Several graphs as one, with a matrix that takes the mean over each node and its neighbours."""

    def __init__(self, graphs: Sequence[Graph]) -> None:
        self.sizes = [len(graph.values) for graph in graphs]
        pairs = np.concatenate([g.pairs + start for g, start in zip(graphs, np.cumsum([0, *self.sizes]), strict=False)])
        nodes = np.arange(sum(self.sizes))
        ends = np.concatenate([pairs, pairs[:, ::-1], np.column_stack([nodes, nodes])]).T
        weights = (1 / np.bincount(ends[0]))[ends[0]].astype(np.float32)
        self.mean = torch.sparse_coo_tensor(ends, weights, (len(nodes),) * 2, check_invariants=True).coalesce()
        self.values = torch.from_numpy(np.concatenate([graph.values for graph in graphs]).astype(np.float32))[:, None]


class Dgcnn(nn.Module):
    """Graph convolutions, then sort pooling, which keeps `kept` nodes in the order of the last channel."""

    def __init__(self, kept: int) -> None:
        super().__init__()
        self.kept = kept
        self.convolutions = nn.ModuleList(nn.Linear(a, b) for a, b in zip((1, *WIDTHS), WIDTHS, strict=False))
        self.head = nn.Sequential(
            nn.Conv1d(1, 16, sum(WIDTHS), sum(WIDTHS)),
            nn.MaxPool1d(2),
            nn.Conv1d(16, 32, 5),
            nn.Flatten(),
            nn.Linear(32 * (kept // 2 - 4), 128),
            nn.ReLU(),
            nn.Dropout(0.5),
            nn.Linear(128, 1),
        )

    def forward(self, batch: _Batch) -> Tensor:
        maps = [batch.values]
        for convolution in self.convolutions:
            maps.append(torch.tanh(convolution(batch.mean @ maps[-1])))
        pooled = []
        for nodes in torch.cat(maps[1:], dim=1).split(batch.sizes):
            # At even steps through the order: the first few of a core's hundreds would show only its extreme.
            steps = torch.linspace(0, len(nodes) - 1, self.kept).round().long()
            pooled.append(nodes[nodes[:, -1].argsort(descending=True, stable=True)[steps]])
        return self.head(torch.stack(pooled).flatten(1)[:, None])[:, 0]


def fitted(graphs: Sequence[Graph], truth: np.ndarray) -> Callable[[Sequence[Graph]], np.ndarray]:
    """Train on cores, and return a function that calls new ones +1 or -1."""
    torch.manual_seed(0)
    rng = np.random.default_rng(0)
    network = Dgcnn(int(np.clip(np.percentile([len(graph.values) for graph in graphs], 40), MIN_KEPT, MAX_KEPT)))
    groups = np.array_split(rng.permutation(len(graphs)), -(-len(graphs) // CORES_AT_ONCE))
    batches = [(_Batch([graphs[i] for i in group]), torch.tensor(truth[group]).float()) for group in groups]
    loss = nn.BCEWithLogitsLoss(pos_weight=torch.tensor(np.sum(~truth) / max(truth.sum(), 1)).float())
    optimizer = torch.optim.Adam(network.parameters(), 2e-3, fused=True)
    for position in np.concatenate([rng.permutation(len(batches)) for _ in range(-(-STEPS // len(batches)))]):
        batch, targets = batches[position]
        optimizer.zero_grad()
        loss(network(batch), targets).backward()
        optimizer.step()

    def call(new: Sequence[Graph]) -> np.ndarray:
        with torch.no_grad():
            return np.where(network.eval()(_Batch(new)).numpy() > 0, 1, -1)

    return call
