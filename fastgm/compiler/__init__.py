"""Numba's compiler, less the work that fastgm's code does not need. It more than halves the first wait.

All but `access` rests on Numba's internals, so `jit` uses it only with releases that it was checked against.
Compiled code must therefore mean the same with Numba's own compiler.
"""
