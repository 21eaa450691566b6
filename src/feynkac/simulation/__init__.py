"""One path of an equation's SDE, and the Feynman-Kac functional on it.

`paths.follow` puts four parts together. A `Grid` gives the steps' times, and `Noise` their random numbers. A `Scheme`
moves the state over a step of any length, and each `Effect` then acts on what the path is worth. Which schemes apply,
and what every part's weak order is, follows from the `Structure` that is proved on the coefficients' `Graph`.

Events act between steps, through the `Stepper`. The `timetable` ends a step on each of their `dates`, `jumps` cuts
steps at random times, and `survival` smooths a condition that stops paths.
"""
