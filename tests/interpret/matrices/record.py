"""Records a GPU's answers to the matrix instructions. `wgmma` needs sm_90 itself.

python tests/interpret/matrices/record.py tests/interpret/matrices/gpu_answers.npz
"""

import argparse
import multiprocessing
import os
import sys
import time
from pathlib import Path

import jax

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from matrices import recording
from matrices.catalogue import BATCHES

_SECONDS = 180  # Compiling is slow on a busy host.


def _run(name):
    device = jax.devices("cuda")[0]
    return device.device_kind, BATCHES[name].run(device)


def record(path):
    """Saves the answers of every batch that runs, and returns how many did not."""
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    card, answers, failures = None, {}, 0
    deadline = time.monotonic() + _SECONDS
    # A fault spoils its process's CUDA context, so each batch has its own.
    with multiprocessing.get_context("spawn").Pool(len(BATCHES), maxtasksperchild=1) as pool:
        for name, pending in [(name, pool.apply_async(_run, [name])) for name in BATCHES]:
            try:
                card, results = pending.get(max(0, deadline - time.monotonic()))
                answers |= results
            except Exception as error:
                print(f"{name} failed: {error!r}", file=sys.stderr)
                failures += 1
    cases = [case for batch in BATCHES.values() for case in batch.cases if case.name in answers]
    if cases:
        recording.save(path, card, cases, answers)
    print(f"Recorded {len(cases)} cases on {card}; {failures} batches failed.")
    return failures


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", type=Path)
    sys.exit(1 if record(parser.parse_args().path) else 0)
