"""The benchmark still runs and reports, as does the command for a GPU. No time is checked."""

import functools
import importlib
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch
from torch.utils._pytree import tree_leaves

from minductor.comparison.inductor_probe import has_compiler

ROOT = Path(__file__).parents[2]
RUN = [sys.executable, ROOT / "benchmarks" / "run.py", "--rounds", "1"]
GPU = [sys.executable, ROOT / "benchmarks" / "gpu.py", "--rounds", "1"]

needs_cpp = pytest.mark.skipif(not has_compiler(), reason="Inductor needs a C++ compiler")
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="Triton runs only on Linux")


@pytest.mark.slow
@needs_cpp
@pytest.mark.parametrize("where", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_it_writes_json_and_a_chart(where, tmp_path, monkeypatch):
    pytest.importorskip("matplotlib")
    monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)
    arguments = ["--only", "swiglu", "--device", where, "--output", tmp_path]
    subprocess.run([*RUN, *arguments, "--peers", "autotuned"], check=True)
    results = json.loads((tmp_path / "results.json").read_text())["results"]
    assert results["product"]["swiglu_few_rows"]["vs autotuned"] > 0
    assert ("share of peak" in results["product"]["swiglu_few_rows"]) == (where == "cpu")
    row = results["kernel"]["swiglu"]
    assert {"ms", "vs eager", "vs inductor", "vs copy", "first call s"} <= row.keys()
    assert "<svg" in (tmp_path / "results.svg").read_text()


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
@pytest.mark.slow
def test_its_gpu_mode_skips_without_a_gpu():
    done = subprocess.run([*RUN, "--device", "cuda"], check=True, capture_output=True, text=True)
    assert done.stdout == "skipped: there is no GPU\n"


# Python runs this as it starts. A module that is None there can be neither found nor imported.
ONLY_PYTEST = """
import sys
for name in "expecttest hypothesis xdist transformers matplotlib IPython nbformat".split():
    sys.modules[name] = None
"""


def rehearse(folder, *arguments):
    """Run the GPU's command on the CPU, with no optional package, from outside the checkout."""
    pytest.importorskip("triton")
    (folder / "sitecustomize.py").write_text(ONLY_PYTEST)
    done = subprocess.run(
        [*GPU, "--device", "cpu", "--output", "out", *arguments],
        cwd=folder,
        env=os.environ | {"PYTHONPATH": str(folder)},
        capture_output=True,
        text=True,
    )
    files = {file.name: file.read_text() for file in (folder / "out").iterdir()}
    assert files.keys() == {"log.txt", "report.md", "results.json"}
    assert files["report.md"] in done.stdout
    return done.returncode, json.loads(files["results.json"]), files["report.md"] + files["log.txt"]


def statuses(outcomes):
    return {name.rpartition("::")[2]: outcome["status"] for name, outcome in outcomes.items()}


@on_linux
@pytest.mark.slow
def test_the_gpus_command_runs_tests_and_then_timings(tmp_path):
    only = r"default_target|current_stream|operator\[torch.float32-flip|kernel/swiglu"
    code, results, text = rehearse(tmp_path, "--only", only, "--against", "aot_eager")
    assert code == 0, text
    assert statuses(results["tests"]) == {
        "test_the_default_target_is_triton": "passed",
        "test_kernels_run_on_the_current_stream": "skipped",
        "test_operator[torch.float32-flip]": "passed",
    }
    assert statuses(results["timings"]) == {"kernel/swiglu": "passed"}
    figures = results["timings"]["kernel/swiglu"]["figures"]
    assert {"MB", "ms", "vs eager", "vs aot_eager", "vs copy"} <= figures.keys()
    assert "| swiglu |" in text and "A rehearsal" in text


@on_linux
@pytest.mark.slow
def test_the_gpus_command_says_that_time_ran_out(tmp_path):
    code, results, text = rehearse(tmp_path, "--seconds", "0.1")
    assert code == 3 and "time ran out" in text
    assert [*statuses(results["tests"]).values(), *statuses(results["timings"]).values()] == [
        "not run",
        "not run",
    ]


@on_linux
@needs_cpp
@pytest.mark.slow
def test_a_whole_rehearsal_passes(tmp_path):
    code, results, text = rehearse(tmp_path, "--seconds", "10000")
    assert code == 0, text
    assert results["timings"]["train/conv_block"]["figures"]["vs inductor"] > 0


@pytest.fixture
def benchmarks(monkeypatch):
    """Imports a module of `benchmarks/`."""
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    return importlib.import_module


@on_linux
def test_workloads_outgrow_a_cache_and_stay_on_their_device(benchmarks):
    pytest.importorskip("triton")
    jobs, least = benchmarks("gpu_jobs"), 800_000_000
    makers = jobs.timed_workloads()
    assert {case.partition("/")[0] for case in makers} == set(jobs.PARTS)
    for case, make in makers.items():
        if not case.startswith("tiny/"):
            with torch.device("meta"):  # whose tensors have no memory
                function, args = jobs.enlarged(make, least, "meta")()
            tensors = tree_leaves((args, function(*args)))
            assert least <= sum(tensor.nbytes for tensor in tensors) < 1.1 * least, case
            assert all(tensor.is_meta for tensor in tensors), case


# A job for the supervisor, whose cases do what their names say.
MISHAPS = """
import os, signal, time
from supervisor import Outcome

def job(names, channel):
    done = []
    def run(name):
        done.append(name)
        if name == "raise":
            raise ValueError("a planted error\\nin two lines")
        if name == "crash":
            os.kill(os.getpid(), signal.SIGSEGV)
        if name == "hang":
            time.sleep(600)
        return Outcome("passed", figures={"pid": os.getpid()})
    channel.serve(names, run, lambda: "spoil" not in done)

def unstartable(channel):
    raise ImportError("a planted error")
"""


@pytest.fixture
def mishaps(benchmarks, tmp_path, monkeypatch):
    (tmp_path / "mishaps.py").write_text(MISHAPS)
    monkeypatch.syspath_prepend(tmp_path)
    return importlib.import_module("mishaps")


@pytest.fixture
def supervised(benchmarks, tmp_path):
    def run(job, workers=1, seconds=300, case_seconds=300):
        outcomes, log = {}, tmp_path / "log.txt"
        deadline = time.monotonic() + seconds
        for news in benchmarks("supervisor").supervise(job, workers, deadline, case_seconds, log):
            outcomes |= news
        return outcomes, log.read_text()

    return run


@on_linux
@pytest.mark.parametrize("workers", [1, 3])
def test_a_mishap_loses_no_other_case(workers, mishaps, supervised):
    names = ["raise", "a", "crash", "b", "hang", "spoil", "c", "d", "e"]
    outcomes, log = supervised(functools.partial(mishaps.job, names), workers, case_seconds=2)
    assert list(outcomes) == names
    assert {name: o.reason for name, o in outcomes.items() if o.status != "passed"} == {
        "raise": "ValueError: a planted error",
        "crash": f"it ended the process ({signal.strsignal(signal.SIGSEGV)})",
        "hang": "it was stopped after 2 seconds",
    }
    assert outcomes["spoil"].figures not in [outcomes[name].figures for name in "cde"]
    assert "in two lines" in log and "Segmentation fault" in log and "Timeout" in log


@on_linux
@pytest.mark.slow
def test_the_deadline_ends_the_workers_and_names_what_did_not_run(mishaps, supervised):
    outcomes, _ = supervised(functools.partial(mishaps.job, ["a", "hang", "b"]), seconds=5)
    assert [outcome.status for outcome in outcomes.values()] == ["passed", "not run", "not run"]
    assert "time ran out" in outcomes["hang"].reason and not outcomes["b"].reason
    with pytest.raises(ProcessLookupError):
        os.kill(outcomes["a"].figures["pid"], 0)


@on_linux
def test_a_worker_that_cannot_start_is_a_failure_and_is_not_replaced(mishaps, supervised):
    outcomes, log = supervised(mishaps.unstartable)
    assert [outcome.status for outcome in outcomes.values()] == ["failed"]
    assert log.count("ImportError: a planted error") == 1
