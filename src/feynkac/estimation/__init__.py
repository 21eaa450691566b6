"""Many paths → a mean with a true error.

A `Simulator` runs batches of paths on `sobol_noise`. `monte_carlo` answers a query by the `refinement` of one
`measurement` after another, and `steps` chooses the steps for a whole box.

Each way in which a mean can be further off than its noise has one module that looks for it:

- `resolution`: steps so coarse that all grids miss the same stiffness or thin layer, as seen on `pilot` paths.
- `bias`: what finer steps would still change.
- `tails`: a mean that rests on paths that are seldom or never drawn. `importance` then draws those on purpose.
- `blind_spots` and `failed_search`: bounds on what no path has seen.

An equation that reads its own solution is simulated in `stages`, at whose ends a model is read. `walks` string them
together, for training labels and for the `bracket`.
"""
