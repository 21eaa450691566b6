"""What an equation without a horizon cannot have, and what it needs."""

from typing import TYPE_CHECKING

from feynkac.errors import FeynkacError
from feynkac.problem.names import CLOCKS

if TYPE_CHECKING:
    from feynkac.problem.equation import Equation


def check_stationary(equation: "Equation") -> None:
    for calendar in equation.calendars:
        raise FeynkacError(f"{calendar.dates.place}: without [time] there are no dates; give the event a rate")
    of_walls = equation.absorbing.written.values() if equation.absorbing else ()
    for term in (*of_walls, *equation.written.values(), *equation.starts.values()):
        if clocks := sorted(term.reads.intersection(CLOCKS)):
            raise FeynkacError(f"{term.place}: it reads {clocks[0]}, but without [time] there is no clock")
    leaks = equation.reflecting and equation.reflecting.terms("leak")
    if not (equation.terms.keys() & {"inside", "killing"} or leaks or any(event.stop for event in equation.events)):
        own = "; killing that reads u does not count, so move its part that does into source"
        raise FeynkacError(
            "without [time], paths run until they stop, and nothing stops these; give [time], or an absorbing or "
            f"leaking wall, killing, or an event with stop = true{own * ('killing' in equation.reaction)}"
        )
