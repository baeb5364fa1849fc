"""python build_kernels.py 86 gfx1100 ...: compile the kernels without a card."""

import sys

import torch
import triton
from stablematerials.runtime import kernels
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from triton.runtime.jit import JITFunction

POINTERS = {torch.float16: "*fp16", torch.float32: "*fp32"}
NUMBERS = {int: "i32", float: "fp32"}


def build(kernel, *arguments, grid, warmup, **options):
    signature = {}
    constants = {}
    aligned = {}
    for index, (parameter, value) in enumerate(zip(kernel.params, arguments, strict=True)):
        is_one = type(value) is int and value == 1 and not parameter.do_not_specialize
        if parameter.is_constexpr or value is None or is_one:
            signature[parameter.name] = "constexpr"
            constants[parameter.name] = value
            continue
        is_tensor = torch.is_tensor(value)
        signature[parameter.name] = POINTERS[value.dtype] if is_tensor else NUMBERS[type(value)]
        if is_tensor or (value % 16 == 0 and not parameter.do_not_specialize):
            aligned[index,] = [["tt.divisibility", 16]]
    for name in sys.argv[1:]:
        target = GPUTarget("cuda", int(name), 32) if name.isdigit() else GPUTarget("hip", name, 32)
        source = ASTSource(kernel, signature, constants, aligned)
        built = triton.compile(source, target=target, options=options)
        print(name, built.name, len(built.kernel), "bytes")


JITFunction.run = build
x = torch.empty(2, 320, 64, 64, dtype=torch.float16)
weight = x.new_empty(320)
tokens = x.new_empty(2, 4096, 320)
statistics = kernels.statistics(x, weight, 32, 1e-5, weight, x.new_empty(2, 320))
kernels.normalise(x, "xy", statistics, weight, weight, x.new_empty(2, 640), silu=True)
kernels.add(x, weight, x)
kernels.gated_gelu(tokens)
kernels.layer_norm(tokens, torch.nn.LayerNorm(320).half(), tokens, x.new_empty(2, 1, 320))
# Each term that is left out, and each size of 1, makes another kernel.
kernels.statistics(x[..., :1, :1], weight, 320, 1e-5, None, None)
kernels.normalise(x, "x")
kernels.add(x, weight)
kernels.layer_norm(tokens, torch.nn.LayerNorm(320).half())
