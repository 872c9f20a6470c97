"""Compiles the Triton kernels for a GPU that need not be here, and prints what each binary uses.

    python -m tests.kernels.compiling CAPABILITY [--all]

Without `--all` it takes the variants at the extremes of size, type and layout.
"""

import itertools
import json
import re
import subprocess
import sys
import tempfile

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from triton.runtime.jit import mangle_type

from gradwire_server.kernels.cuda import LONGEST_SHORT_SLICE, launching
from gradwire_server.kernels.cuda import triton_long_middles as long
from gradwire_server.kernels.cuda import triton_multiply as multiply
from gradwire_server.kernels.cuda import triton_short_middles as short
from gradwire_server.kernels.cuda import triton_sums as sums
from gradwire_server.kernels.cuda import triton_window_middles as small

# The median kernels have one binary for all types of a size.
SIZES = (torch.uint8, torch.float16, torch.float32, torch.float64)
INEXACT = (torch.float32, torch.float64, torch.complex64, torch.complex128)
LENGTHS = [1 << power for power in range(2, LONGEST_SHORT_SLICE.bit_length())]
LAYOUTS = ((False, False), (True, False), (False, True))
EVERY = {
    short: [
        short.MiddlesVariant(dtype, length, *layout)
        for dtype, length, layout in itertools.product(SIZES, LENGTHS, LAYOUTS)
        if length > 32 or not layout[1]
    ],
    long: SIZES,
    small: [small.WindowsVariant(*x) for x in itertools.product((torch.uint8, torch.int16, *SIZES[2:]), LENGTHS)],
    multiply: [
        multiply.MultiplyVariant(*x) for x in itertools.product(INEXACT, (torch.int32, torch.int64), (1, 4, 16, 64))
    ],
    sums: [sums.SumVariant(*x) for x in itertools.product((torch.bfloat16, *SIZES[1:]), (1, 8, 64))],
}
EXTREMES = {
    short: [
        short.FIRST,
        short.MiddlesVariant(torch.uint8, 4),
        short.MiddlesVariant(torch.float64, 32, side_by_side=True),
        short.MiddlesVariant(torch.float64, LONGEST_SHORT_SLICE, in_a_row=True),
    ],
    long: [torch.float16, torch.float64],
    small: [small.WindowsVariant(torch.float64, length) for length in (32, LONGEST_SHORT_SLICE)],
    multiply: [multiply.FIRST, multiply.MultiplyVariant(torch.complex128, torch.int64, 1)],
    sums: [sums.SumVariant(torch.bfloat16, 64), sums.SumVariant(torch.float64, 1)],
}


def usage(capability, kernel, arguments, num_warps, **constants):
    types = [mangle_type(x) if isinstance(x, torch.Tensor) else "i64" for x in arguments]
    signature = dict(itertools.zip_longest(kernel.arg_names, types, fillvalue="constexpr"))
    source, target = ASTSource(kernel, signature, constants), GPUTarget("cuda", capability, 32)
    binary = triton.compile(source, target=target, options={"num_warps": num_warps})
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(binary.asm["cubin"])
        file.flush()
        report = subprocess.check_output([triton.knobs.nvidia.cuobjdump.path, "-res-usage", file.name], text=True)
    found = {name.lower(): int(re.search(rf"\b{name}:(\d+)", report)[1]) for name in ("REG", "STACK", "LOCAL")}
    return {"kernel": kernel.__name__, **found, "shared": binary.metadata.shared, "threads": 32 * num_warps}


def main(capability, *flags):
    launches = {}
    launching.launch = lambda kernel, programs, *arguments, **constants: launches.update(
        {kernel: (arguments, constants)}
    )
    for module, variants in (EVERY if "--all" in flags else EXTREMES).items():
        for variant in variants:
            module.run(*module.trials(variant, torch.device("cpu"))[0])
            while launches:
                kernel, (arguments, constants) = launches.popitem()
                used = usage(int(capability), kernel, arguments, **constants)
                print(json.dumps({**used, "variant": str(variant)}), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
