"""The paper's step in eager PyTorch, for any scorer.

This module imports nothing from the package, so that the benchmarks can also load it in ms-pred's environment.
"""

import copy
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

BINS = 15_000
SerializedRecord = dict[str, Any]
Collate = Callable[[list[SerializedRecord]], Any]
Forward = Callable[[torch.nn.Module, Any], torch.Tensor]  # (scorer, batch) -> [records, bins]


class TorchEpisode(NamedTuple):
    """One episode on the device: batches of supports with their targets and weights, and the query."""

    batches: list[Any]
    targets: tuple[torch.Tensor, ...]
    support_weights: tuple[torch.Tensor, ...]
    query: Any


class TorchAdapter:
    """The student, the teacher and the optimiser, which each step updates in place."""

    def __init__(
        self, student: torch.nn.Module, forward: Forward = torch.nn.Module.__call__, restore_probability: float = 0.02
    ) -> None:
        self.student, self.teacher = student.eval(), copy.deepcopy(student).eval()
        self.forward, self.restore_probability = forward, restore_probability
        self.weights = [weight for weight in self.student.parameters() if weight.requires_grad]
        self.teacher_weights = [weight for weight in self.teacher.parameters() if weight.requires_grad]
        self.source = [weight.detach().clone() for weight in self.weights]
        self.optimizer = torch.optim.Adam(self.weights, lr=1e-4)

    def build_inputs(
        self, records: list[SerializedRecord], episode: SerializedRecord, collate: Collate, batch_size: int
    ) -> TorchEpisode:
        """Collate an episode's supports into batches of at most `batch_size`."""
        supports, device = [records[index] for index in episode["supports"]], self.weights[0].device
        batches = [collate(supports[start : start + batch_size]) for start in range(0, len(supports), batch_size)]
        targets = torch.zeros(len(supports), BINS, device=device)
        for row, support in zip(targets, supports, strict=True):
            row[support["target_bins"]] = torch.tensor(support["target_values"], device=device)
        support_weights = torch.softmax(torch.tensor(episode["similarity"], device=device) / 0.1, 0)
        query = collate([records[episode["query"]]])
        return TorchEpisode(batches, targets.split(batch_size), support_weights.split(batch_size), query)

    def step(self, inputs: TorchEpisode) -> tuple[torch.Tensor, dict[str, float]]:
        """Adapt to one episode. Return the query's prediction, and the values that `sparc predict --log` reports."""
        forward, student, teacher, query = self.forward, self.student, self.teacher, inputs.query
        backup = copy.deepcopy((self.weights, self.teacher_weights, self.optimizer.state_dict()))
        self.optimizer.zero_grad()
        error, support_loss, count = 0, 0, sum(map(len, inputs.targets))
        for batch, targets, support_weights in zip(inputs.batches, inputs.targets, inputs.support_weights, strict=True):
            with torch.no_grad():
                error = error + ((forward(teacher, batch) - targets) ** 2).sum(0) / count
            loss = support_weights @ ((forward(student, batch) - targets) ** 2).mean(1)
            loss.backward()
            support_loss = support_loss + loss.detach()
        with torch.no_grad():
            before = forward(teacher, query)
        bin_weights = torch.exp(-10 * error)
        consistency_loss = (bin_weights * (forward(student, query) - before) ** 2).mean()
        consistency_loss.backward()
        self.optimizer.step()
        with torch.no_grad():
            for weight, teacher_weight, original in zip(self.weights, self.teacher_weights, self.source, strict=True):
                teacher_weight.lerp_(weight, 0.01)
                weight.copy_(torch.where(torch.rand_like(weight) < self.restore_probability, original, weight))
            entropy_before, entropy_after = _compute_entropy(before), _compute_entropy(forward(teacher, query))
            if entropy_after - entropy_before > 0.1:
                for current, saved in zip(self.weights + self.teacher_weights, backup[0] + backup[1], strict=True):
                    current.copy_(saved)
                self.optimizer.load_state_dict(backup[2])
            return forward(student, query)[0].cpu(), {
                "support_loss": float(support_loss),
                "consistency_loss": float(consistency_loss),
                "smallest_bin_weight": float(bin_weights.min()),
                "entropy_before": entropy_before,
                "entropy_after": entropy_after,
            }


def _compute_entropy(spectrum: torch.Tensor) -> float:
    return float(torch.special.entr(spectrum / spectrum.sum()).sum()) / math.log(spectrum.numel())
