"""Prints the eager PyTorch scorer's steps on a workload as JSON, for `tests/reference`.

Usage: peer_torch.py CHECKPOINT_DIRECTORY WORKLOAD
"""

import json
import sys

from peer_steps import TorchAdapter, torch_scorer, trace_steps


def main(checkpoint_directory: str, workload_path: str) -> None:
    """Restoration is disabled, because PyTorch's random numbers differ from JAX's."""
    adapter = TorchAdapter(torch_scorer.TorchScorer(f"{checkpoint_directory}/scorer.ckpt"), restore_probability=0)
    print(json.dumps(trace_steps(adapter, torch_scorer.collate, workload_path, torch_scorer.BATCH_SIZE)))


if __name__ == "__main__":
    main(*sys.argv[1:])
