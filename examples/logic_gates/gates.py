"""The lectures' AND, OR and XNOR networks, with fixed weights.

With matplotlib, `python gates.py gates.png` also plots their decision boundaries.
"""

import sys

import numpy as np

import cbp

X = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])
# Each row is one unit's bias and weights. The sigmoid is nearly 0 at -10, and nearly 1 at 10.
AND, OR, NOR = [-30, 20, 20], [-10, 20, 20], [10, -20, -20]
GATES = {"AND": [[AND]], "OR": [[OR]], "XNOR": [[AND, NOR], [OR]]}


def make_gate(name: str) -> cbp.Model:
    net = cbp.Network([2, *map(len, GATES[name])])
    return cbp.Model(net, net.unroll(GATES[name]))


def plot_gates(output_path: str) -> None:
    from matplotlib.figure import Figure

    figure = Figure((11, 3.8), layout="constrained")
    for name, ax in zip(GATES, figure.subplots(1, len(GATES)), strict=True):
        gate = make_gate(name)
        cbp.plot.decision_boundary(gate, X, gate.predict(X), ax=ax).set_title(name)
    figure.savefig(output_path)


if __name__ == "__main__":
    for name in GATES:
        print(name, make_gate(name).predict(X))
    print("XNOR by cbp.course", cbp.course.predict(*GATES["XNOR"], X))
    if len(sys.argv) > 1:
        plot_gates(sys.argv[1])
