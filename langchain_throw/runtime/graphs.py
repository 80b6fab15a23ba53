"""CUDA graphs. Launching a small model's kernels from Python takes far longer than running them.

Attention differs in every pass, so it stays outside: a pass is recorded as one graph for each
stretch between two attention calls. A recording thus suits any trees, and needs no compiler.
"""

import gc
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass

import torch

from langchain_throw.runtime.attention import Pass
from langchain_throw.runtime.batch import TreeBatch

Forward = Callable[[torch.Tensor, Pass], torch.Tensor]
"""From a row of tokens over a row of their positions, the final states."""

# A pass is padded to one of these. In a larger one, the arithmetic outlasts the launches.
_ROWS = (16, 32, 64, 128, 256, 512)


@dataclass(frozen=True)
class _Stretch:
    graph: torch.cuda.CUDAGraph
    attention: tuple[int, torch.Tensor, torch.Tensor, float, int | None]


class _Recording:
    def __init__(self, forward: Forward, rows: int, layers: frozenset[int]) -> None:
        self.kept_layers = layers
        self.layer_states: dict[int, torch.Tensor] = {}
        self._inputs = torch.zeros(2, rows, dtype=torch.long, device="cuda")
        self._stretches: list[_Stretch] = []
        self._pool = torch.cuda.graph_pool_handle()
        self._is_recording = False
        forward(self._inputs, self)  # Libraries set themselves up on a first call.
        with ExitStack() as cleanup:
            if gc.isenabled():  # Collecting a closed model's graphs would spoil the recording.
                gc.disable()
                cleanup.callback(gc.enable)
            self._begin()
            cleanup.callback(lambda: self._graph.capture_end())
            self._final = forward(self._inputs, self)

    def attend(
        self,
        layer: int,
        queries: torch.Tensor,
        keys_values: torch.Tensor,
        scale: float,
        window: int | None,
    ) -> torch.Tensor:
        if self._is_recording:
            self._graph.capture_end()
            attention = layer, queries, keys_values, scale, window
            self._stretches.append(_Stretch(self._graph, attention))
            self._begin()
        else:
            self._attended = torch.zeros_like(queries)
        return self._attended

    def _begin(self) -> None:
        self._graph, self._is_recording = torch.cuda.CUDAGraph(), True
        self._graph.capture_begin(self._pool, capture_error_mode="thread_local")

    def replay(self, inputs: torch.Tensor, batch: TreeBatch) -> torch.Tensor:
        rows = inputs.shape[1]
        self._inputs[:, :rows] = inputs
        for stretch in self._stretches:
            stretch.graph.replay()
            batch.attend(*stretch.attention, out=self._attended)
        self._graph.replay()
        batch.layer_states = {n: states[:rows].clone() for n, states in self.layer_states.items()}
        return self._final[:rows].clone()


class GraphedForward:
    """Records each size of pass when it first comes."""

    def __init__(self, forward: Forward, device: torch.device) -> None:
        self._forward, self._stream = forward, torch.cuda.Stream(device)
        self._recordings: dict[tuple[int, frozenset[int]], _Recording] = {}

    def __call__(self, inputs: torch.Tensor, batch: TreeBatch) -> torch.Tensor:
        if (rows := next((size for size in _ROWS if size >= inputs.shape[1]), None)) is None:
            return self._forward(inputs, batch)
        with torch.cuda.device(inputs.device):
            if (key := (rows, batch.kept_layers)) not in self._recordings:
                self._stream.wait_stream(torch.cuda.current_stream())
                with torch.cuda.stream(self._stream):
                    self._recordings[key] = _Recording(self._forward, *key)
                self._stream.synchronize()
            return self._recordings[key].replay(inputs, batch)
