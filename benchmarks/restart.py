"""Time the first result of a model in a new process, with empty caches and then with full ones.

Loading the model is not counted. Everything from `torch.compile` on is, and that includes importing
the compiler. So minductor must be installed, to be found by its name.
"""

import argparse
import multiprocessing
import os
import re
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor

import torch
import workloads


def first_result(name, backend):
    torch.set_grad_enabled(False)
    torch.manual_seed(0)
    model, args = getattr(workloads, f"model_{name}")()
    start = time.perf_counter()
    result = torch.compile(model, backend=backend)(*args)
    taken = time.perf_counter() - start

    from measure import require_agreement  # only now, since it imports minductor

    require_agreement(result, model(*args))
    return taken


def cold_and_warm(name, backend):
    """Two processes in turn, which share their caches."""
    spawning = multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = os.environ["MINDUCTOR_CACHE_DIR"] = folder
        with ProcessPoolExecutor(1, spawning, max_tasks_per_child=1) as processes:
            return list(processes.map(first_result, [name, name], [backend, backend]))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="a regular expression for the models' names")
    only = parser.parse_args().only
    models = [name.removeprefix("model_") for name in vars(workloads) if name.startswith("model_")]
    ratios = []
    print("| model | cold s | inductor's | warm s | inductor's | warm vs inductor |")
    print("| --- | --: | --: | --: | --: | --: |")
    for name in filter(re.compile(only).search, models):
        cold, warm = cold_and_warm(name, "minductor")
        their_cold, their_warm = cold_and_warm(name, "inductor")
        ratios.append(their_warm / warm)
        times = " | ".join(f"{taken:.1f}" for taken in (cold, their_cold, warm, their_warm))
        print(f"| {name} | {times} | {ratios[-1]:.2f} |", flush=True)
    print(f"| **geometric mean** | | | | | {statistics.geometric_mean(ratios):.2f} |")


if __name__ == "__main__":
    main()
