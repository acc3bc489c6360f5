"""The benchmark still runs and reports. Its times are not checked."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from minductor.comparison.inductor_probe import has_compiler

RUN = [sys.executable, Path(__file__).parents[2] / "benchmarks" / "run.py", "--rounds", "1"]


@pytest.mark.slow
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_it_writes_json_and_a_chart(device, tmp_path):
    if not has_compiler():
        pytest.skip("Inductor needs a C++ compiler")
    arguments = ["--only", "swiglu", "--device", device, "--output", tmp_path]
    subprocess.run([*RUN, *arguments, "--peers", "autotuned"], check=True)
    results = json.loads((tmp_path / "results.json").read_text())["results"]
    assert results["product"]["swiglu_few_rows"]["vs autotuned"] > 0
    assert ("share of peak" in results["product"]["swiglu_few_rows"]) == (device == "cpu")
    row = results["kernel"]["swiglu"]
    assert {"ms", "vs eager", "vs inductor", "vs copy", "first call s"} <= row.keys()
    assert "<svg" in (tmp_path / "results.svg").read_text()


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
@pytest.mark.slow
def test_its_gpu_mode_skips_without_a_gpu():
    done = subprocess.run([*RUN, "--device", "cuda"], check=True, capture_output=True, text=True)
    assert done.stdout == "skipped: there is no GPU\n"
