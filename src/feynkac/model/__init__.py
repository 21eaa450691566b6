"""A trained solution: its form, evaluation, derivatives, accuracy record and file.

A form turns a network's outputs into u, around the problem's own formulas under `rounding`. `form` rounds each switch
on one scale for the whole box. `local_form` gives each its own, from the `sights` that an `outlook` on the paths has.
"""
