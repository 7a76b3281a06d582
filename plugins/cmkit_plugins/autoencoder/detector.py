"""The autoencoders as detectors: trained with torch, then run from an ONNX export without it."""

from importlib.util import find_spec
from typing import ClassVar

import numpy as np
import onnxruntime

from cmkit import CmkitError, Detector, Floats, Healthy, State, Windows
from cmkit_plugins.autoencoder.options import AutoencoderOptions

WIDEST = 65_536
"""Values in a window. The dense network has 512 weights for each."""
CHUNK = 256


class Autoencoder(Detector):
    config: AutoencoderOptions
    folds = 1
    kind: ClassVar[str]

    def fit(self, healthy: Healthy) -> None:
        if not (find_spec("torch") and find_spec("onnx")):
            raise CmkitError(
                f"training {self.kind}-ae needs the torch extra. In a checkout of cmkit, run: "
                'pip install ".[torch]"  (a trained model scores without it)'
            )
        if (values := self.shape.window * healthy.runs[0].shape[1]) > WIDEST:
            raise CmkitError(
                f"{self.kind}-ae takes windows of up to {WIDEST} values (rows x signals), "
                f"not {values}; use a shorter window"
            )
        from cmkit_plugins.autoencoder.training import train

        exported = train(self.kind, healthy, self.shape, self.config).export()
        context = np.array(healthy.context, dtype=np.int64)
        self.restore({"onnx": np.frombuffer(exported, dtype=np.uint8), "context": context})

    def rebuild(self, windows: Windows) -> Floats:
        rebuilt = self._run("rebuilt", windows, (windows.length, windows.series.shape[1]))
        if len(self.context):  # it is read, but the network never learned to rebuild it
            rebuilt[..., self.context] = windows.view[..., self.context]
        return rebuilt

    def encode(self, windows: Windows) -> Floats:
        """(m, code): what each window is squeezed into."""
        return self._run("code", windows, (self.config.code,))

    def _run(self, output: str, windows: Windows, shape: tuple[int, ...]) -> Floats:
        view = windows.view
        result = np.empty((len(view), *shape))
        for start in range(0, len(view), CHUNK):
            part = slice(start, start + CHUNK)
            (result[part],) = self.session.run([output], {"windows": view[part].astype(np.float32)})
        return result

    def state(self) -> State:
        return {"onnx": self.exported, "context": self.context}

    def restore(self, state: State) -> None:
        self.exported, self.context = state["onnx"], state["context"]
        settings = onnxruntime.SessionOptions()
        # Each session would otherwise keep its own pool of threads and of memory.
        settings.intra_op_num_threads = 1
        settings.enable_cpu_mem_arena = False
        self.session = onnxruntime.InferenceSession(
            self.exported.tobytes(), settings, providers=["CPUExecutionProvider"]
        )


class DenseAutoencoder(Autoencoder):
    """A dense autoencoder with two hidden layers on each side. Training needs torch."""

    kind = "dense"


class LstmAutoencoder(Autoencoder):
    """An LSTM autoencoder with two layers on each side. Training needs torch."""

    kind = "lstm"
