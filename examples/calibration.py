"""Recover a volatility from noisy prices. Usage: python examples/calibration.py put.safetensors"""

import sys

import numpy as np

import feynkac

model = feynkac.load_model(sys.argv[1])
rng = np.random.default_rng(0)
quotes = {"t": rng.uniform(0.1, 1, 50), "x": 9.5, "K": rng.uniform(10, 12, 50)}
prices = feynkac.simulate(model.problem, quotes, sigma=0.27).u + rng.normal(0, 0.01, 50)
print(feynkac.calibrate(model, quotes | {"u": prices, "sd": 0.01}))
