"""The training loop that every network uses."""

from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import AdamW, Optimizer

from taxi_eta_train.runtime.muon import Muon
from taxi_eta_train.runtime.progress import track_progress

_WARMUP_FRACTION = 0.1
_MIN_MUON_WIDTH = 8
_MIN_BATCHES_PER_EPOCH = 32
_MIN_BATCH_SIZE = 16
_INFERENCE_BATCH_SIZE = 4096


def get_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def to_tensor(values: np.ndarray) -> Tensor:
    """Return `values` as a float32 tensor on the training device."""
    return torch.as_tensor(np.require(values, np.float32, "W"), device=get_device())


def train_epochs(
    model: nn.Module,
    loss_fn: Callable[[Tensor], Tensor],
    probability: np.ndarray,
    *,
    epochs: int,
    batch_size: int,
    learning_rate: float,
    weight_decay: float = 0,
    decay_epochs: float = 0,
    clip_norm: float = 0,
    muon: bool = False,
    description: str = "Training",
) -> Iterator[None]:
    """Train `model` with AdamW and a triangular schedule, yielding in eval mode after each epoch.

    Args:
        loss_fn: maps a batch of row indices to a scalar loss.
        probability: [row], the chance that a row is in an epoch. Sampling rows by their weight is
            cheaper than weighting their loss.
        decay_epochs: adds the weight decay whose time constant is this many epochs, so that a
            small dataset is regularized more strongly.
        muon: optimize the hidden layers' matrices with Muon.
        description: labels the progress report.
    """
    row_count, thresholds = int(probability.sum()), to_tensor(probability)
    # A small dataset gets smaller batches, so that it still gets enough steps.
    min_batch_count = min(_MIN_BATCHES_PER_EPOCH, row_count // _MIN_BATCH_SIZE)
    batch_count = max(row_count // batch_size, min_batch_count, 1)
    if decay_epochs:
        weight_decay += 1 / (learning_rate * decay_epochs * batch_count)

    def compute_rate_factor(step: int) -> float:
        progress = (step + 0.5) / (epochs * batch_count)
        return min(progress / _WARMUP_FRACTION, (1 - progress) / (1 - _WARMUP_FRACTION))

    schedulers = [
        torch.optim.lr_scheduler.LambdaLR(optimizer, compute_rate_factor)
        for optimizer in _build_optimizers(model, learning_rate, weight_decay, muon)
    ]
    for step in track_progress(range(epochs * batch_count), description):
        batch_index = step % batch_count
        if batch_index == 0:
            model.train()
            drawn = (torch.rand_like(thresholds) < thresholds).nonzero()[:, 0]
            shuffled = drawn[torch.randperm(len(drawn), device=get_device())]
            batches = shuffled.tensor_split(batch_count)
        model.zero_grad()
        loss_fn(batches[batch_index]).backward()
        if clip_norm:
            nn.utils.clip_grad_norm_(model.parameters(), clip_norm)
        for scheduler in schedulers:
            scheduler.optimizer.step()
            scheduler.step()
        if batch_index == batch_count - 1:
            model.eval()
            yield


def _build_optimizers(
    model: nn.Module, learning_rate: float, weight_decay: float, muon: bool
) -> list[Optimizer]:
    layers = (module for module in model.modules() if muon and isinstance(module, nn.Linear))
    matrices = [layer.weight for layer in layers if min(layer.weight.shape) >= _MIN_MUON_WIDTH]
    others = [p for p in model.parameters() if not any(p is matrix for matrix in matrices)]
    adamw = AdamW(others, learning_rate, (0.9, 0.99), weight_decay=weight_decay, fused=True)
    return [adamw, Muon(matrices, learning_rate, weight_decay)] if matrices else [adamw]


def enable_mixed_precision() -> torch.autocast:
    """Return a context that computes in bfloat16, if the CPU has instructions for it."""
    has_bfloat16 = bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    enabled = get_device().type == "cpu" and has_bfloat16
    return torch.autocast("cpu", torch.bfloat16, enabled=enabled)


@torch.no_grad()
def predict_in_batches(model: nn.Module, features: np.ndarray) -> np.ndarray:
    """Return `model(features)` for [row, column] features, on whichever device holds `model`."""
    device = next(iter(model.state_dict().values())).device
    batches = torch.from_numpy(np.require(features, requirements="W")).split(_INFERENCE_BATCH_SIZE)
    return torch.cat([model(batch.to(device).float()) for batch in batches]).cpu().numpy()
