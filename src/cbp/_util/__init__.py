"""Argument validation, file I/O, pickle versions, optional imports and BLAS thread limits."""
