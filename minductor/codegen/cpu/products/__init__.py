"""These rewrites make a matrix product fast, by arranging that each number is fetched only rarely.

A processor can multiply about a hundred times faster than memory can supply it. A product uses each
element many times, so the aim is to do that while the element is close at hand. In reading order:

    matrices      gives every contraction the same three loops
    blocking      works on a part that fits in the cache
    packing       copies that part into the order in which it will be read
    registers     keeps a tile of sums in registers
    prefetching   asks for the next part ahead of time
    tilings       lists the sizes that all these could have
    costs         chooses among those
    rewrites      makes them in turn
    attention     makes them for the two products of an attention
    rule          says when the result is likely to beat ATen

`../vectors.py` then turns a tile's loops into vector instructions. After each rewrite the plan is
complete and can be run, so a trace shows it, and `CpuConfig` can stop at any of them.

Inductor has a C++ template for the finished loops, in `codegen/cpp_gemm_template.py`.
"""
