"""Many paths → a mean with a true error.

A `Simulator` runs batches of paths on `sobol_noise`. `monte_carlo` refines a query's paths and steps, and `steps`
chooses the steps for a whole box. Both measure what the steps cost in accuracy with the one `StepBias`, and what they
cost in time with the `costs` model.
"""
