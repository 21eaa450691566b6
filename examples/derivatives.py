"""Greeks of a put. Usage: python examples/derivatives.py put.safetensors"""

import sys

import feynkac

model = feynkac.load_model(sys.argv[1])
at = {"t": 0.5, "x": [9.2, 9.5, 9.8], "sigma": 0.3, "K": 10}
print("price", model(**at))
print("delta", model.derivative("x")(**at))
print("gamma", model.derivative("x", "x")(**at))
print("vanna", model.derivative("x", "sigma")(**at))
print("mean error of gamma over the box:", model.accuracy.derivatives["d2u_dx_dx"].mean_error)
