"""Compiling for a processor that this machine does not have."""

import contextlib
from unittest import mock

from llvmlite import binding as llvm

from minductor.codegen.cpu import NumbaTarget, config, processor
from minductor.runtime import jit, library_math

X86 = "x86_64-unknown-linux-gnu"
AVX2 = ["avx2", "fma", "f16c"]
# What LLVM says of each machine: its platform, its processor, and the features that matter here.
MACHINES = {
    "apple-m1": ("arm64-apple-darwin23.0.0", []),
    "neoverse-n1": ("aarch64-unknown-linux-gnu", ["neon"]),
    "skylake": (X86, AVX2),
    "znver3": (X86, AVX2),
    "znver4": (X86, [*AVX2, "avx512f"]),
    "sapphirerapids": (X86, [*AVX2, "avx512f", "amx-tile"]),
}


@contextlib.contextmanager
def pretending(name):
    """Have LLVM report another machine, for a kernel's `asm()`. Make no new kernel meanwhile."""
    triple, features = MACHINES[name]
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    with (
        mock.patch.multiple(
            llvm,
            get_process_triple=lambda: triple,
            get_host_cpu_name=lambda: name,
            get_host_cpu_features=lambda: llvm.FeatureMap(dict.fromkeys(features, True)),
        ),
        mock.patch.multiple(jit, host=jit.host.__wrapped__, machine=jit.machine.__wrapped__),
        # There, PyTorch's library has all of Sleef for that processor's vectors.
        mock.patch.object(library_math, "ctypes"),
        mock.patch.object(jit, "provide"),
        mock.patch.object(
            library_math, "vector_versions", library_math.vector_versions.__wrapped__
        ),
    ):
        yield


def processor_of(name):
    with pretending(name):
        return processor.host_processor.__wrapped__()


class RewritingFor(NumbaTarget):
    """Rewrites plans as it would on another machine. The kernels still run on this one."""

    def __init__(self, name):
        self.processor = processor_of(name)

    def _configure(self, plan, options):
        with mock.patch.object(config, "host_processor", lambda: self.processor):
            return super()._configure(plan, options)
