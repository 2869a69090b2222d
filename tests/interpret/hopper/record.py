"""Records a Hopper GPU's answers: `python tests/interpret/hopper/record.py PATH`."""

import argparse
import multiprocessing
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from hopper.cases import CASES, FAULTS, kernel, run

# Starting JAX and compiling are slow on a busy host, but cannot hang. A case is quick, but can.
START_SECONDS, CASE_SECONDS = 180, 20


def serve(names, platform, pipe):
    """Sends the origin, and then each case's bytes, or the text of a fault, which ends it."""
    device = jax.devices(platform)[0]
    with jax.default_device(device):
        assert kernel("tensor_load")._compiled.cubin
        jax.device_put(0, device).block_until_ready()
        pipe.send(np.array(f"{device.device_kind}, jax {jax.__version__}"))
        for name in names:
            try:
                pipe.send(run(name))
            except FAULTS as error:
                pipe.send(np.array(str(error)[:300]))
                break
    os._exit(0)  # A dead context cannot be torn down.


def in_one_process(names, platform):
    """Yields the origin, and then the answers up to the first fault, crash or hang."""
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe(duplex=False)
    child = context.Process(target=serve, args=(names, platform, theirs), daemon=True)
    child.start()
    theirs.close()
    try:
        for name, seconds in [("origin", START_SECONDS), *((each, CASE_SECONDS) for each in names)]:
            if not ours.poll(seconds):
                print(f"{name}: no answer in {seconds} s", flush=True)
                return
            yield name, ours.recv()
    except EOFError:
        return
    finally:
        child.kill()


def record_group(names, platform):
    """A case that ends its process costs no other case its answer."""
    while names:
        answers = dict(in_one_process(names, platform))
        if not answers:
            return
        yield from answers.items()
        done = len(answers) - 1
        has_faulted = done and answers[names[done - 1]].dtype != np.uint8
        names = names[done + (not has_faulted) :]


def record(path, names, platform):
    """Records the groups side by side. Returns the cases that gave no answer."""
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    groups, answers = {}, {}
    for name in names:
        groups.setdefault(name.partition("/")[0], []).append(name)

    def collect(group):
        return dict(record_group(group, platform))

    with ThreadPoolExecutor(len(groups)) as pool:
        for found in pool.map(collect, groups.values()):
            answers.update(found)
            np.savez_compressed(path, **answers)  # in case this process is killed
    for name, answer in answers.items():
        if answer.dtype != np.uint8:
            print(f"{name}: {answer}")
    return [name for name in names if name not in answers]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", type=Path, help="the .npz file to write")
    parser.add_argument("--only", default="", help="record the cases whose names contain this")
    parser.add_argument("--platform", default="cuda", help="`cpu` records the interpreter")
    arguments = parser.parse_args()
    chosen = [name for name in CASES if arguments.only in name]
    if missing := record(arguments.path, chosen, arguments.platform):
        sys.exit(f"No answer for {missing}.")
