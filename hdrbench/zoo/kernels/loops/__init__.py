"""Loops that Numba compiles for CPU kernels. Importing a module compiles its loops, or reads them from Numba's cache.

Arrays are float32. Numba does not notice a change to `vectors`: after one, delete this package's `__pycache__`.
"""
