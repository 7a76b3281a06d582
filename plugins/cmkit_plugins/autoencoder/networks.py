"""The paper's two networks. Each maps windows (m, T, q) to rebuilt windows and codes (m, c)."""

import io
import threading
import warnings
from abc import ABC, abstractmethod
from itertools import pairwise
from typing import ClassVar

import torch
from torch import Tensor, nn

DENSE_WIDTHS = (256, 128)
LSTM_WIDTH = 32
LSTM_STEPS = 12
"""The LSTM reads a window in at most this many blocks of rows. Row by row, it would train far
more slowly and have forgotten the start by the end."""

_exporting = threading.Lock()  # the exporter keeps its state in globals


class Network(nn.Module, ABC):
    learning_rate: ClassVar[float]

    def __init__(self, length: int, signals: int) -> None:
        super().__init__()
        self.length, self.signals = length, signals

    @abstractmethod
    def encode(self, windows: Tensor) -> Tensor: ...

    @abstractmethod
    def decode(self, code: Tensor) -> Tensor: ...

    def forward(self, windows: Tensor) -> tuple[Tensor, Tensor]:
        code = self.encode(windows)
        return self.decode(code), code

    def export(self) -> bytes:
        """The network as an ONNX model that takes any number of windows."""
        file = io.BytesIO()
        with _exporting, warnings.catch_warnings(action="ignore"):
            torch.onnx.export(
                self.cpu(),
                (torch.zeros(1, self.length, self.signals),),
                file,  # type: ignore[arg-type]
                input_names=["windows"],
                output_names=["rebuilt", "code"],
                dynamic_axes={name: {0: "m"} for name in ("windows", "rebuilt", "code")},
                dynamo=False,
            )
        return file.getvalue()


class Dense(Network):
    """Two hidden layers on each side of the code."""

    learning_rate = 3e-3

    def __init__(self, length: int, signals: int, code: int) -> None:
        super().__init__(length, signals)
        widths = (length * signals, *DENSE_WIDTHS, code)
        self.encoder, self.decoder = _layers(widths), _layers(widths[::-1])

    def encode(self, windows: Tensor) -> Tensor:
        code: Tensor = self.encoder(windows.flatten(1))
        return code

    def decode(self, code: Tensor) -> Tensor:
        flat: Tensor = self.decoder(code)
        return flat.reshape(-1, self.length, self.signals)


class Lstm(Network):
    """Two LSTM layers on each side of the code. The decoder sees only the code."""

    learning_rate = 1e-2  # its gates damp the gradient, and it has far fewer weights to a unit

    def __init__(self, length: int, signals: int, code: int) -> None:
        super().__init__(length, signals)
        self.block = -(-length // LSTM_STEPS)
        self.steps = -(-length // self.block)
        self.padding = self.steps * self.block - length
        self.encoder = nn.LSTM(self.block * signals, LSTM_WIDTH, num_layers=2)
        self.to_code = nn.Linear(LSTM_WIDTH, code)
        self.decoder = nn.LSTM(code, LSTM_WIDTH, num_layers=2)
        self.to_block = nn.Linear(LSTM_WIDTH, self.block * signals)

    def encode(self, windows: Tensor) -> Tensor:
        if self.padding:
            windows = nn.functional.pad(windows, (0, 0, self.padding, 0))
        blocks = windows.reshape(-1, self.steps, self.block * self.signals).transpose(0, 1)
        code: Tensor = self.to_code(self.encoder(blocks)[0][-1])
        return code

    def decode(self, code: Tensor) -> Tensor:
        blocks: Tensor = self.to_block(self.decoder(code[None].repeat(self.steps, 1, 1))[0])
        rows = blocks.transpose(0, 1).reshape(-1, self.steps * self.block, self.signals)
        return rows[:, self.padding :]


def _layers(widths: tuple[int, ...]) -> nn.Sequential:
    layers = [layer for pair in pairwise(widths) for layer in (nn.Linear(*pair), nn.Tanh())]
    return nn.Sequential(*layers[:-1])


NETWORKS: dict[str, type[Dense | Lstm]] = {"dense": Dense, "lstm": Lstm}
