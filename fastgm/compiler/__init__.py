"""Numba's compiler, less the work that fastgm's code does not need. It more than halves the first wait.

`pipeline`, `lowering` and `records` rest on Numba's internals, so `jit` uses them only with releases that
they were checked against. Compiled code must therefore mean the same with Numba's own compiler.
"""
