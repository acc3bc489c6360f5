"""Runs on the CPU the LLVM IR that Triton's compiler makes for an sm_90 GPU.

Triton's interpreter never runs its compiler, so it cannot show what that compiler assumes. Here the
IR is compiled for this processor, with a Python thread for each thread of a program. Whatever only
a GPU can do, which is inline PTX and NVIDIA's intrinsics, becomes a call of a `Launch` method.
There are enough of those for kernels of integers. An unknown instruction is an error.
"""

import contextlib
import ctypes
import functools
import re
import threading
from unittest import mock

import llvmlite.binding as llvm
import torch

from minductor.runtime.gpu.launcher import TritonKernel, _grid

WARP = 32
SLOTS = 40  # an instruction's operands, and then its results, are passed in this many 64-bit words
SHARED_BYTES = 65_536
PATIENCE = 60  # seconds for which a thread waits for the others
STEP = ctypes.CFUNCTYPE(None, ctypes.c_int, ctypes.POINTER(ctypes.c_uint64))

TYPE = r"\{[^}]*\}|<[^>]*>|\w+"
GPU_CALL = re.compile(
    rf"(?:tail )?call (?:\w+ |range\([^)]*\) )*?(?P<result>{TYPE}) "
    r'(?:asm (?:sideeffect )?"(?P<ptx>[^"]*)", "[^"]*"|@llvm\.nvvm\.(?P<intrinsic>[\w.]+))'
    r"\((?P<operands>.*)\)"
)
# What this processor, or an older LLVM than Triton's, has no use for.
NEEDLESS = r"""(?mx)
    ^(!|target\ |attributes\ |declare\ .*@llvm\.nvvm\.|\s*\#dbg_).* | ,?\ !\w+\ !\d+ | \ \#\d+
    | \ addrspace\(\d\) | ptx_kernel\  | \ captures\([^)]*\)
"""


@contextlib.contextmanager
def running_compiled_code():
    """Within this block, kernels on CPU tensors run compiled. It gives a list of those that ran."""
    launched = []

    def launch(kernel, values, sizes, batch):
        assert batch == 1
        (programs,) = _grid(sizes, kernel.constexprs, batch)
        Launch(kernel, values).run(programs)
        launched.append(kernel)

    with mock.patch.object(TritonKernel, "_interpret", launch):
        yield launched


def for_this_processor(source):
    """The IR with no GPU instruction left in it, and what each call of `step` stands for."""
    instructions, functions = [], []

    def replace(call):
        number = len(instructions)
        # Split at the commas that are not inside brackets.
        operands = re.findall(r"(?:<[^>]*>|\([^)]*\)|[^,])+", call["operands"])
        types = [re.match(TYPE, operand.strip())[0] for operand in operands]
        results = [] if call["result"] == "void" else re.findall(TYPE, call["result"].strip("{}"))
        instructions.append((call["intrinsic"], call["ptx"], len(types), len(results)))
        functions.append(stand_in(number, types, call["result"], results))
        return f"call {call['result']} @instruction{number}({call['operands']})"

    source = GPU_CALL.sub(replace, re.sub(NEEDLESS, "", source))
    shared = f"@global_smem = global [{SHARED_BYTES} x i8] zeroinitializer, align 16"
    source = re.sub(r"(?m)^@global_smem = .*", "", source)
    return "\n".join([source, shared, "@step = global ptr null", *functions]), instructions


def stand_in(number, operands, result, results):
    """A function that puts its operands in slots, calls `step`, and takes its results from them."""
    parameters = ", ".join(f"{kind} %operand{k}" for k, kind in enumerate(operands))
    lines = [f"define {result} @instruction{number}({parameters}) {{"]
    lines += [f"%slots = alloca [{SLOTS} x i64]"]
    lines += [f"store [{SLOTS} x i64] zeroinitializer, ptr %slots"]
    for k in range(max(len(operands), len(results))):
        lines.append(f"%slot{k} = getelementptr i64, ptr %slots, i64 {k}")
    for k, kind in enumerate(operands):
        if kind == "i1":  # stored as it is, the rest of its byte would be undefined
            lines += [f"%byte{k} = zext i1 %operand{k} to i8", f"store i8 %byte{k}, ptr %slot{k}"]
        else:
            lines.append(f"store {kind} %operand{k}, ptr %slot{k}")
    lines += ["%step = load ptr, ptr @step", f"call void %step(i32 {number}, ptr %slots)"]
    returned = "" if result == "void" else "poison"
    for k, kind in enumerate(results):
        lines.append(f"%result{k} = load {kind}, ptr %slot{k}")
        if result.startswith("{"):
            lines.append(f"%all{k} = insertvalue {result} {returned}, {kind} %result{k}, {k}")
        returned = f"%all{k}" if result.startswith("{") else f"%result{k}"
    return "\n".join([*lines, f"ret {result} {returned}", "}"])


@functools.cache
def statements(ptx):
    """Each statement's condition, the parts of its name such as `st.global.b32`, and operands."""
    found = []
    for text in re.sub(r"\\0[9A]", " ", ptx).split(";"):
        if words := re.findall(r"[@$\w.:]+", text.replace("+ 0 ]", "]")):
            condition = words.pop(0)[1:] if words[0].startswith("@") else None
            found.append((condition, words[0].split("."), words[1:]))
    return found


class Launch:
    """One launch of a kernel. Its programs run one after another, and their threads all at once."""

    def __init__(self, kernel, values):
        source, self.instructions = for_this_processor(kernel.asm("cuda:90")["llir"])
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        module = llvm.parse_assembly(source)
        module.verify()
        name = kernel.function.__name__
        count = len(list(module.get_function(name).arguments))  # Triton adds some that go unused
        machine = llvm.Target.from_default_triple().create_target_machine(opt=0, jit=True)
        self.engine = llvm.create_mcjit_compiler(module, machine)
        self.engine.finalize_object()
        address = self.engine.get_function_address(name)
        self.function = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * count)(address)
        self.arguments = [v.data_ptr() if torch.is_tensor(v) else v for v in values]
        self.arguments += [0] * (count - len(values))

        self.callback = STEP(self.step)
        step = ctypes.c_void_p.from_address(self.engine.get_global_value_address("step"))
        step.value = ctypes.cast(self.callback, ctypes.c_void_p).value
        storages = [value.untyped_storage() for value in values if torch.is_tensor(value)]
        self.memory = [(storage.data_ptr(), storage.nbytes()) for storage in storages]
        self.memory.append((self.engine.get_global_value_address("global_smem"), SHARED_BYTES))

        self.threads = kernel.num_warps * WARP
        self.whole_program = threading.Barrier(self.threads, timeout=PATIENCE)
        self.warps = [threading.Barrier(WARP, timeout=PATIENCE) for _ in range(kernel.num_warps)]
        self.offered = [None] * self.threads
        self.atomically = threading.Lock()
        self.own = threading.local()
        self.errors = []

    def run(self, programs):
        def thread(number):
            self.own.thread = number
            for self.own.program in range(programs):
                self.function(*self.arguments)
                with contextlib.suppress(threading.BrokenBarrierError):
                    self.whole_program.wait()  # the next program has the same shared memory

        threads = [threading.Thread(target=thread, args=(k,)) for k in range(self.threads)]
        for each in threads:
            each.start()
        for each in threads:
            each.join()
        if self.errors:
            raise self.errors[0]

    def step(self, number, slots):
        """Carry out one instruction for one thread. An exception cannot pass through the IR."""
        intrinsic, ptx, operands, results = self.instructions[number]
        try:
            if intrinsic:
                values = self.intrinsic(intrinsic, *slots[:operands])
            else:
                values = self.inline_ptx(ptx, [0] * results + slots[:operands])
            for k in range(results):
                slots[k] = values[k]
        except Exception as error:
            self.errors.append(error)
            for barrier in (self.whole_program, *self.warps):
                barrier.abort()

    def intrinsic(self, name, *operands):
        warp, lane = divmod(self.own.thread, WARP)
        if name == "read.ptx.sreg.tid.x":
            return [self.own.thread]
        if name == "read.ptx.sreg.ctaid.x":
            return [self.own.program]
        if name == "bar.warp.sync":
            return [self.warps[warp].wait()]
        if name.startswith("barrier"):
            return [self.whole_program.wait()]
        if name == "shfl.sync.idx.i32":
            return [self.from_each_lane(operands[1])[operands[2] % WARP]]
        if name == "shfl.sync.bfly.i32":
            return [self.from_each_lane(operands[1])[lane ^ operands[2]]]
        if name == "prmt":  # each hex digit of the last operand picks a byte of the other two
            a, b, choice = operands
            pool = (a | b << 32).to_bytes(8, "little")
            return [int.from_bytes([pool[choice >> 4 * k & 7] for k in range(4)], "little")]
        if name.startswith("ldmatrix.sync.aligned.m8n8.x4.b16"):
            # Each lane names a row of one of four matrices, and gets a word from every matrix.
            rows, (row, word) = self.from_each_lane(operands[0]), divmod(lane, 4)
            return [self.read(rows[8 * matrix + row] + 4 * word, 4) for matrix in range(4)]
        raise NotImplementedError(name)

    def from_each_lane(self, value):
        """The `value` of each thread in this one's warp."""
        warp = self.own.thread // WARP
        self.offered[self.own.thread] = value
        self.warps[warp].wait()
        values = self.offered[warp * WARP : (warp + 1) * WARP]
        self.warps[warp].wait()
        return values

    def inline_ptx(self, ptx, registers):
        """`$k` is `registers[k]`. The results come first."""

        def value(word):
            return registers[int(word[1:])] if word.startswith("$") else int(word, 0)

        for condition, (operation, *details), words in statements(ptx):
            if condition and not value(condition):
                continue
            width = int(details[-1][1:]) // 8
            if operation == "mov":
                registers[int(words[0][1:])] = value(words[1])
            elif operation == "ld":
                *targets, address = words
                assert value(address) % (width * len(targets)) == 0, "a misaligned load"
                for k, target in enumerate(targets):
                    registers[int(target[1:])] = self.read(value(address) + k * width, width)
            elif operation == "st":
                address, *sources = map(value, words)
                assert address % (width * len(sources)) == 0, "a misaligned store"
                for k, source in enumerate(sources):
                    self.write(address + k * width, width, source)
            elif operation == "atom" and details[-2] == "add" and details[-1][0] in "us":
                _, address, term = map(value, words)
                with self.atomically:
                    self.write(address, width, self.read(address, width) + term)
            else:
                raise NotImplementedError(ptx)
        return registers

    def bytes_at(self, address, width):
        is_inside = any(0 <= address - start <= size - width for start, size in self.memory)
        assert is_inside, "an access outside the kernel's tensors"
        return (ctypes.c_char * width).from_address(address)

    def read(self, address, width):
        return int.from_bytes(self.bytes_at(address, width).raw, "little")

    def write(self, address, width, value):
        self.bytes_at(address, width).raw = (value % 256**width).to_bytes(width, "little")
