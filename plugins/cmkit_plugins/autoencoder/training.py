"""Seeded training that stops on held-out time."""

import copy
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor

from cmkit import CmkitError, Floats, Healthy, Shape, subspace
from cmkit_plugins.autoencoder import losses
from cmkit_plugins.autoencoder.networks import NETWORKS, Network
from cmkit_plugins.autoencoder.options import AutoencoderOptions

BATCH = 32
MODES_AT_ONCE, MODE_BATCH = 6, 24
HELD_OUT = 0.15
CHECK_EVERY, CHECK_BATCHES = 50, 6
PATIENCE = 8
"""Checks without a better held-out loss that end training."""
MOST_VALUES = 8_000_000
"""In the sample of windows from one mode."""


def train(kind: str, healthy: Healthy, shape: Shape, options: AutoencoderOptions) -> Network:
    """The network as it was when it did best on held-out time."""
    device = "cuda" if options.device == "auto" and torch.cuda.is_available() else "cpu"
    random = torch.Generator().manual_seed(healthy.seed)
    network = NETWORKS[kind](shape.window, healthy.runs[0].shape[1], options.code)
    for weights in network.parameters():
        if weights.dim() > 1:
            torch.nn.init.xavier_uniform_(weights, generator=random)
        else:
            torch.nn.init.zeros_(weights)
    network.to(device)

    for name, runs in healthy.modes.items():
        if max(map(len, runs), default=0) < shape.window:
            raise CmkitError(f"mode {name!r} needs at least {shape.window} unbroken rows")
    recordings = [healthy.runs, *healthy.modes.values()]
    parts = [_split_time(runs, shape.window, healthy.seed) for runs in recordings]
    seen, unseen = ([part.to(device) for part in side] for side in zip(*parts, strict=True))
    loss = _Loss(network, healthy, shape, options)
    optimiser = torch.optim.Adam(network.parameters(), network.learning_rate, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, options.steps)

    best, kept, waited = math.inf, copy.deepcopy(network.state_dict()), 0
    with _one_thread():
        for step in range(1, options.steps + 1):
            optimiser.zero_grad()
            loss(seen, random).backward()  # type: ignore[no-untyped-call]
            torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)
            optimiser.step()
            schedule.step()
            if step % CHECK_EVERY and step < options.steps:
                continue
            healthy.progress(step / options.steps)
            with torch.no_grad():
                same_draw = torch.Generator().manual_seed(0)
                checked = sum(loss(unseen, same_draw).item() for _ in range(CHECK_BATCHES))
            if checked < best:
                best, kept, waited = checked, copy.deepcopy(network.state_dict()), 0
            elif (waited := waited + 1) == PATIENCE:
                break
    healthy.progress(1.0)
    network.load_state_dict(kept)
    return network.eval()


class _Loss:
    """The loss on one random batch. The first of the modes is the healthy one."""

    def __init__(
        self, network: Network, healthy: Healthy, shape: Shape, options: AutoencoderOptions
    ) -> None:
        self.network, self.depth, self.options = network, shape.depth, options
        self.angled = (options.loss or healthy.scorer) == "spa"
        self.judged = [column for column in range(network.signals) if column not in healthy.context]

    def __call__(self, modes: list[Tensor], random: torch.Generator) -> Tensor:
        # Only healthy windows are rebuilt: a network that could rebuild a fault would miss it.
        windows = _draw(modes[0], BATCH, random)
        actual, rebuilt = windows[..., self.judged], self.network(windows)[0][..., self.judged]
        loss: Tensor = (rebuilt - actual).abs().mean()
        if self.angled:
            loss = loss + self.options.spa_weight * self._angles(actual, rebuilt)
        if len(modes) > 1:
            chosen = torch.randperm(len(modes), generator=random)[:MODES_AT_ONCE]
            batch = torch.cat([_draw(modes[index], MODE_BATCH, random) for index in chosen])
            codes = self.network.encode(batch).reshape(len(chosen), MODE_BATCH, -1)
            loss = loss + self.options.mode_weight * self._likeness(codes)
        return loss

    def _angles(self, actual: Tensor, rebuilt: Tensor) -> Tensor:
        if self.options.spa_measure == "smallest":
            return losses.smallest_angle(actual, rebuilt, self.depth, self.options.rank)
        return losses.chordal(actual, rebuilt, self.depth)

    def _likeness(self, codes: Tensor) -> Tensor:
        if self.options.mode_measure == "gap":
            return 1 - losses.mode_gap(codes, self.options.rank)
        return losses.mode_overlap(codes)


def _draw(windows: Tensor, count: int, random: torch.Generator) -> Tensor:
    return windows[torch.randint(len(windows), (count,), generator=random)]


def _split_time(runs: Sequence[Floats], length: int, seed: int) -> tuple[Tensor, Tensor]:
    """Windows to train on, and later ones to check on. Those in between would overlap both."""
    most = max(BATCH, MOST_VALUES // (length * runs[0].shape[1]))
    windows = torch.from_numpy(subspace.sample_windows(runs, length, most, seed)).float()
    first_held = int(len(windows) * (1 - HELD_OUT))
    overlapping = len(windows) * length // sum(map(len, runs))
    return windows[: max(1, first_held - overlapping)], windows[first_held:]


@contextmanager
def _one_thread() -> Iterator[None]:
    """More threads only slow networks this small, and would make results vary between machines."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)
