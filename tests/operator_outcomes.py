"""Holds each OpInfo test to the outcome in `operator_outcomes.txt`.

Without it, a change that sent every operator to ATen would still agree with eager, and so pass.
Run the tests with `--pin-outcomes` to write what they find into the file, and then read the diff.
"""

import functools
from pathlib import Path

import pytest
import torch

TABLE = Path(__file__).with_suffix(".txt")
TORCH = "2.13"  # other versions have other samples and decompositions, and are not held to it

GENERATED, WITH_ATEN, NOT_CAPTURED, EXCUSED, REFUSED, NOT_RUN = "gaexr."
LEGEND = """\
# What each operator comes to, in each configuration of test_operators.py, with torch {torch}.
#   g  right, with nothing left to ATen     x  wrong, but so is backend="aot_eager"
#   a  right, with some call to ATen        r  eager refuses the samples
#   e  right, as Dynamo captures nothing    .  the operator does not have this configuration
"""


@functools.cache
def read():
    """The outcome for each pair of an operator and a configuration."""
    lines = [line.split() for line in TABLE.read_text().splitlines() if not line.startswith("#")]
    (_, *labels), *rows = lines
    return {
        (name, label): outcome
        for outcomes, name in rows
        for label, outcome in zip(labels, outcomes, strict=True)
    }


def write(outcomes):
    labels = sorted({label for _, label in outcomes})
    lines = [LEGEND.format(torch=TORCH) + " ".join(["columns:", *labels])]
    for name in sorted({name for name, _ in outcomes}):
        row = "".join(outcomes.get((name, label), NOT_RUN) for label in labels)
        lines.append(f"{row} {name}")
    TABLE.write_text("\n".join(lines) + "\n")


@pytest.fixture
def expect_outcome(request):
    def expect(name, label, outcome):
        if request.config.getoption("pin_outcomes"):
            request.node.user_properties.append(("outcome", (name, label, outcome)))
        elif torch.__version__.startswith(TORCH + "."):
            assert outcome == read().get((name, label)), f"see the legend in {TABLE.name}"

    return expect


def pytest_addoption(parser):
    parser.addoption("--pin-outcomes", action="store_true", help=f"rewrite {TABLE.name}")


def pytest_terminal_summary(terminalreporter, config):
    """This runs once, in the process that has every worker's reports."""
    if config.getoption("pin_outcomes"):
        outcomes = dict(read())
        for reports in terminalreporter.stats.values():
            for report in reports:
                if found := dict(getattr(report, "user_properties", ())).get("outcome"):
                    name, label, outcome = found
                    outcomes[name, label] = outcome
        write(outcomes)
