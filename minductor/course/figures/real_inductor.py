"""The size of each part of the installed Inductor, beside minductor's for the same job."""

from collections.abc import Iterator
from pathlib import Path

import matplotlib.pyplot as plt
import torch

from ..pictures import BLUE, GREY, ORANGE

INDUCTOR, MINDUCTOR = Path(torch.__file__).parent / "_inductor", Path(__file__).parents[2]

# For each job: Inductor's files, and ours. A file belongs to the first job that matches it.
JOBS = {
    "Matrix products, autotuning": (
        "kernel/ template_heuristics/ heuristics/ autoheuristic/ select_algorithm autotune_ mkldnn_"
        " codegen/cpp_gemm codegen/cpp_micro codegen/cpp_grouped codegen/cpp_bmm codegen/cpp_flex"
        " codegen/cpp_template codegen/cutlass/ codegen/cutedsl/ codegen/rocm/ codegen/nv_",
        "",
    ),
    "Driver and settings": ("compile_fx config output_code", "compile_fx options"),
    "Decompositions and passes": (
        "decomposition fx_passes/ pattern_matcher constant_folding",
        "frontend/",
    ),
    "Lowering": ("graph. lowering.", "lowering/"),
    "Loop IR and indices": ("ir. loop_body ops_handler virtualized sizevars bounds", "ir/"),
    "Scheduling": ("scheduler dependencies choices memory.", "scheduler/"),
    "Wrapper in C++": ("codegen/cpp_wrapper", ""),
    "CPU kernels": ("codegen/cpp codegen/common", "codegen/cpu/"),
    "GPU kernels": ("codegen/triton codegen/simd", "codegen/gpu/"),
    "Wrapper": ("codegen/wrapper codegen/memory_planning", "codegen/"),
    "Other devices": ("codegen/", ""),
    "Build, cache and launch": (
        "codecache cpp_builder cpu_vec_isa async_compile compile_worker/ runtime/",
        "runtime/",
    ),
    "CUDA graphs, many GPUs": ("cudagraph comm", ""),
}
REST = "Utilities and the rest"

# In lines: a narrower file has no room for its name, or even for a border.
NAMED_FROM, PARTED_FROM = 3500, 400


def _files(root: Path, side: int) -> Iterator[tuple[str, str, int]]:
    """The job, the name and the number of lines of each Python file."""
    for path in root.rglob("*.py"):
        name = path.relative_to(root).as_posix()
        jobs = (job for job, starts in JOBS.items() if name.startswith(tuple(starts[side].split())))
        yield next(jobs, REST), path.stem, path.read_bytes().count(b"\n")


def draw_map() -> None:
    """A bar for each job, cut into files. The jobs that minductor also does come first."""
    theirs = sorted(_files(INDUCTOR, 0), key=lambda file: -file[2])
    ours = [file for file in _files(MINDUCTOR, 1) if file[0] != REST]
    order = [*sorted(JOBS, key=lambda job: not JOBS[job][1]), REST]
    _, ax = plt.subplots(figsize=(10, 6.5), layout="constrained")
    for row, job in enumerate(order):
        own, end = sum(lines for other, _, lines in ours if other == job), 0
        for name, lines in ((name, lines) for other, name, lines in theirs if other == job):
            colour = BLUE if own else GREY
            edge = 0.6 if lines > PARTED_FROM else 0
            ax.barh(row, lines, 0.56, end, color=colour, edgecolor="white", linewidth=edge)
            if lines > max(NAMED_FROM, 480 * len(name)):
                ax.text(end + lines / 2, row, name, ha="center", va="center", fontsize=8)
            end += lines
        ax.barh(row + 0.4, own, 0.2, color=ORANGE)
        ax.annotate(f"{end:,}", (end, row), (4, 0), textcoords="offset points", va="center")
    labels = {
        BLUE: "Inductor, a block for each file",
        ORANGE: f"minductor ({sum(file[2] for file in ours):,} lines)",
        GREY: "Inductor alone",
    }
    patches = [plt.Rectangle((0, 0), 1, 1, color=colour) for colour in labels]
    ax.legend(patches, list(labels.values()), loc="lower right", frameon=False)
    total = sum(file[2] for file in theirs)
    ax.set_title(f"The {total:,} lines of torch/_inductor, comments included")
    ax.set_yticks(range(len(order)), order)
    ax.set(xticks=[], ylim=(len(order) - 0.4, -0.6))
    ax.margins(x=0.08)
    ax.spines[["top", "right", "bottom"]].set_visible(False)
    plt.show()
