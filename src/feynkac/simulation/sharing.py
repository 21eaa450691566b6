"""The inputs in which points may differ and still share their paths."""

from collections.abc import Iterable

import jax.numpy as jnp
import numpy as np

from feynkac.problem.equation import Equation, State
from feynkac.simulation.effects.base import Effect
from feynkac.simulation.structure import Structure, union


class Sharing:
    """Those that only the payoff reads, and the starts of components that only shift or scale their own paths."""

    def __init__(self, equation: Equation, structure: Structure, effects: Iterable[type[Effect]]):
        box = equation.box
        others = [
            term for key, term in equation.written.items() if not key.startswith(("initial", "drift", "diffusion"))
        ]
        others += [*equation.starts.values(), *(calendar.dates for calendar in equation.calendars)]
        watched = {name for term in others for name in term.reads} | {n for e in equation.events for n in e.sets}
        # Each component's column, or t's if its start is not free to differ.
        columns = np.zeros(equation.dimension, int)
        for name in equation.states.keys() - watched - equation.starts.keys():
            columns[equation.owners == name] = box.positions[name].ravel()
        free, components = (
            np.isin(columns, box.continuous) & (columns > 0) & all(each.sees_only_formulas for each in effects),
            np.arange(len(columns)),
        )
        read = union([*structure.drift, *structure.diffusion]).states
        self._shifted = free & np.array([not read >> int(i) & 1 for i in components])
        self._scaled = free & np.isin(components, structure.logarithmic) & (box.low[columns] > 0)
        self.columns = np.union1d(equation.payoff_only_columns, columns[self._shifted | self._scaled]).astype(int)

    def moved(self, end: State, start: State, other_start: State) -> State:
        """Where the same noise takes a path from another start."""
        if self._scaled.any():
            scaled = self._scaled.copy() & (start != 0)
            end *= jnp.where(scaled, other_start / jnp.where(scaled, start, 1.0), 1.0)
        return end + jnp.where(self._shifted.copy(), other_start - start, 0.0) if self._shifted.any() else end
