"""The training loop, with its solvers, stopping rules, schedules and checkpoints.

`TrainingLoop` in `_loop` drives a `Solver`, whose interface is in `_solver`. `_solvers` holds the
implementations and their table. `minimize` and the estimators only configure the loop.
"""
