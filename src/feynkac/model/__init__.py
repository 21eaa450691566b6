"""A trained solution: its form, evaluation, derivatives, accuracy record and file.

A `Form` has the network read `Features` of a point, and turns its outputs into u. The default is `local_form`. From an
`outlook` on the paths it has `sights` of the switches ahead, which `local_rounding` blurs, and of the `walls`. The
`box_forms` have one scale for the whole box. They serve hints, the paper's recipe and files of format 1.

Where an equation reads its own solution, the `restarted_form` wraps one of these, and `walking` simulates with it.
"""
