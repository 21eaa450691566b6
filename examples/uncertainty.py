"""A price under uncertain inputs. Usage: python examples/uncertainty.py put.safetensors"""

import sys

import feynkac

model = feynkac.load_model(sys.argv[1])
vary, at = {"sigma": "normal(0.3, 0.04)", "x": "uniform(9.4, 9.6)"}, {"t": 1, "K": 10}
print(feynkac.uncertainty(model, vary, at), end="\n\n")
print(feynkac.sensitivity(model, vary, at))
