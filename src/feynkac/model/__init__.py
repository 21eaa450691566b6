"""A trained solution: its form, evaluation, derivatives, accuracy record and file."""
