"""examples/minimal.c in Python, where only the package and NumPy are installed."""

import moeops
import numpy as np

gate_up = np.float32([[[10, 0], [0, 1]], [[0, 10], [1, 0]]])
down = np.float32([[[1], [0]], [[0], [1]]])
experts = moeops.Experts(moeops.Bank(gate_up=gate_up, down=down))
out = moeops.layer(experts, np.float32([[2, 3]]), np.int32([[0, 1]]), np.float32([[0.75, 0.25]]))
print(*(f"{value:g}" for value in out[0]))
