"""The solvers, one per module, and `_registry`, the table that names them."""
