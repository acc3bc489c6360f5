"""Time minductor beside eager PyTorch and Inductor. book/performance.md explains the figures."""

import argparse
import functools
import json
import os
import platform
import re
import statistics
import sys
import tempfile
from pathlib import Path

import more_workloads
import product_workloads
import scan_workloads
import torch
import torch._inductor.config
import workloads
from measure import copy_of_as_many_bytes, in_turns, peak_bytes, ratio, require_agreement, seconds
from peak import count_flops, peak_call
from report import tables

import minductor

# Each part's module of workloads, and the prefix of their names.
WORKLOADS = {
    "kernel": (workloads, "kernel_"),
    "awkward": (more_workloads, "kernel_"),
    "scan": (scan_workloads, "scan_"),
    "dynamic": (workloads, "kernel_"),
    "train": (workloads, "train_"),
    "tiny": (workloads, "tiny_"),
    "model": (workloads, "model_"),
    "product": (product_workloads, "product_"),
    "decode": (product_workloads, "decode_"),
    "finetune": (product_workloads, "finetune_"),
    "ablation": (workloads, "kernel_"),
}
PARTS = (*WORKLOADS, "sweep")

# Peers besides eager and Inductor's defaults, and the parts in which they run. ONNX has no
# backward pass, and no tensor that is updated in place.
PEERS = {"autotuned": ("model", "product", "decode"), "onnx": ("model", "product")}
AUTOTUNED = {"freezing": True, "max_autotune": True}

SWEPT = {
    "bias_gelu": lambda x, b: torch.nn.functional.gelu(x + b),
    "softmax": lambda x, b: (x + b).softmax(-1),
}
SWEPT_ROWS = (4, 16, 64, 256, 1024, 4096)  # of 1024 elements each

ABLATIONS = {
    "no fusion": {"inlining": False, "fusion": False},
    "no vectors": {"vectorization": False},
    "one thread": {"thread_work": 10**18},
    "no loop rewrites": dict.fromkeys(
        ("tiling", "unrolling", "loop_peeling", "loop_merging"), False
    ),
}


def selected(part, only):
    module, prefix = WORKLOADS[part]
    makers = {name: make for name, make in vars(module).items() if name.startswith(prefix)}
    return {name.removeprefix(prefix): f for name, f in makers.items() if re.search(only, name)}


def build(make, device):
    torch.manual_seed(0)
    torch._dynamo.reset()
    with torch.device(device):
        return make()


def as_step(compiled, function, args, train):
    """One call, or one forward and backward pass, that needs no arguments."""
    if not train:
        return functools.partial(compiled, *args)
    parameters = function.parameters() if isinstance(function, torch.nn.Module) else ()
    leaves = [t for t in (*args, *parameters) if t.requires_grad]
    shape, device = function(*args).shape, args[0].device
    weight = torch.randn(shape, generator=torch.Generator(device).manual_seed(0), device=device)
    return lambda: [(y := compiled(*args)).detach(), *torch.autograd.grad(y, leaves, weight)]


def autotuned_call(function, args):
    """Inductor at its best: it may take the weights for constants, and time its own products."""
    call = functools.partial(torch.compile(function, options=AUTOTUNED), *args)
    with torch._inductor.config.patch(AUTOTUNED):  # Dynamo reads `freezing` too
        call()
    return call


def backend_named(name):
    """PyTorch knows minductor by name only if it is installed, and a checkout may not be."""
    return minductor if name == "minductor" else name


def warm_up(device, rival="inductor"):
    """One unrelated compile, so that no workload's first call pays for setting a compiler up."""
    for name in (rival, "minductor"):
        x = torch.randn(300, 700, device=device)
        torch.compile(lambda x: x.cos().sum(0) * 3, backend=backend_named(name))(x)


def use_empty_caches(folder):
    """So that first calls really compile."""
    for name in ("TORCHINDUCTOR_CACHE_DIR", "MINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR"):
        os.environ[name] = os.path.join(folder, name)


def compare(make, part, settings, rival="inductor"):
    function, args = build(make, settings.device)
    torch.set_grad_enabled(train := part in ("train", "finetune"))

    def step(name):
        compiled = torch.compile(function, backend=backend_named(name), dynamic=part == "dynamic")
        return as_step(compiled, function, args, train)

    step("aot_eager")()  # so that neither compiler pays for imports and for tracing's caches
    torch._dynamo.reset()
    calls = {"eager": as_step(function, function, args, train)}
    calls |= {name: step(name) for name in (rival, "minductor")}
    first = {name: seconds(call) for name, call in calls.items()}
    require_agreement(result := calls["minductor"](), calls["eager"]())
    if part in ("kernel", "awkward"):
        calls["copy"] = copy_of_as_many_bytes((args, result), settings.device)
    peers = [peer for peer in settings.peers if part in PEERS[peer]]
    if "autotuned" in peers:
        calls["autotuned"] = autotuned_call(function, args)
    # ONNX Runtime has no bfloat16 products on the CPU.
    if "onnx" in peers and settings.device == "cpu" and result.dtype == torch.float32:
        from onnx_peer import onnx_call  # its packages are needed for nothing else

        calls["onnx"] = onnx_call(function, args)
        require_agreement(calls["onnx"](), result)
    others = [name for name in calls if name != "minductor"]
    if part in ("model", "product", "finetune") and settings.device == "cpu":
        calls["peak"], peak_flops = peak_call()
    times = in_turns(calls, settings.rounds)
    row = {"ms": 1e3 * statistics.median(times["minductor"])}
    row |= {f"vs {name}": ratio(times, name) for name in others}
    if "peak" in calls:
        row["share of peak"] = ratio(times, "peak") * count_flops(calls["eager"]) / peak_flops
    if part != "sweep":  # whose sizes share cached kernels
        row["first call s"] = first["minductor"]
        row[f"first call vs {rival}"] = first[rival] / first["minductor"]
    if part == "model":
        ours, theirs = (peak_bytes(calls[n], settings.device) for n in ("minductor", rival))
        row[f"peak memory over {rival}"] = ours / theirs
    return row


def sweep(settings):
    def make(function, rows):
        return lambda: (function, (torch.randn(rows, 1024), torch.randn(1024)))

    return {
        f"{name} {rows * 1024}": compare(make(function, rows), "sweep", settings)
        for name, function in SWEPT.items()
        for rows in SWEPT_ROWS
        if re.search(settings.only, name)
    }


def ablate(make, settings):
    """How many times as long a workload takes with each thing switched off."""
    function, args = build(make, settings.device)
    torch.set_grad_enabled(False)
    variants = {"minductor": {}, **ABLATIONS}
    calls = {
        name: functools.partial(torch.compile(function, backend=minductor, options=options), *args)
        for name, options in variants.items()
    }
    for call in calls.values():
        call()
    times = in_turns(calls, settings.rounds)
    return {name: ratio(times, name) for name in ABLATIONS}


def measure(part, settings):
    if part == "sweep":
        return sweep(settings)
    rows = {}
    for name, make in selected(part, settings.only).items():
        print(part, name, file=sys.stderr)
        rows[name] = ablate(make, settings) if part == "ablation" else compare(make, part, settings)
    return rows


def machine(device):
    cpuinfo = Path("/proc/cpuinfo")
    names = re.findall(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else []
    return {
        "processor": names[0] if names else platform.processor(),
        "vectors": torch.backends.cpu.get_cpu_capability(),
        "threads": torch.get_num_threads(),
        "gpu": torch.cuda.get_device_name() if device == "cuda" else None,
        "torch": torch.__version__,
    }


def main():
    from chart import draw  # here, because `gpu.py` uses this file and needs no matplotlib

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS))
    parser.add_argument("--only", default="", help="a regular expression over workloads' names")
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--output", type=Path, default=Path(__file__).parent / "results")
    settings = parser.parse_args()
    if settings.device == "cuda" and not torch.cuda.is_available():
        print("skipped: there is no GPU")
        return
    # The ablations switch off parts of the CPU target.
    parts = [part for part in settings.parts if part != "ablation" or settings.device == "cpu"]
    torch.set_num_threads(settings.threads)

    with tempfile.TemporaryDirectory() as caches:
        use_empty_caches(caches)
        warm_up(settings.device)
        results = {part: rows for part in parts if (rows := measure(part, settings))}
    if not results:
        parser.error(f"no workload's name matches {settings.only!r}")

    settings.output.mkdir(parents=True, exist_ok=True)
    document = {"machine": machine(settings.device), "results": results}
    (settings.output / "results.json").write_text(json.dumps(document, indent=1))
    draw(results).savefig(settings.output / "results.svg")
    print(tables(results))


if __name__ == "__main__":
    main()
