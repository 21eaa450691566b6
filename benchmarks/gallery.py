"""Train each file in examples/gallery, measure it, draw it, and write the gallery's page."""

import shlex
from dataclasses import dataclass
from pathlib import Path

import harness
import numpy as np
import science_solutions as solutions
from harness import trained
from science import Case
from science_solutions import GALLERY

import feynkac

SECONDS = 45


@dataclass(frozen=True)
class Entry:
    field: str
    equation: str
    question: str
    at: dict
    """The question's inputs."""
    over: str
    """What the picture moves."""
    reference: str
    then: str = ""
    """A command to go on with, and a line on it."""
    about_then: str = ""


ENTRIES = {
    "sphere": Entry(
        "Physics",
        "∂u/∂t = k Δu in the unit ball, with ∂u/∂n = −biot · u on its surface and u = 1 at first",
        "How much of its heat does the centre keep",
        {"t": 1, "x_0": 0, "x_1": 0, "x_2": 0, "k": 0.3, "biot": 2},
        "x_0,t",
        "a sine series",
    ),
    "fin": Entry(
        "Physics",
        "Δu = 0, with u = 1 at the base and ∂u/∂n = −h u on the other three sides",
        "How warm is the tip",
        {"x": 1.8, "y": 0, "length": 1.8, "h": 0.3},
        "x,y",
        "a cosine series",
    ),
    "kramers": Entry(
        "Chemistry",
        "T u″ − V′ u′ = −friction, with V = barrier · (x² − 1)² and u(1) = 0",
        "How long does a particle in the left well take to reach the right one",
        {"x": -1, "barrier": 1, "T": 0.6, "friction": 1},
        "x,T",
        "quadrature",
        "sensitivity kramers.safetensors --at x=-1",
        "Which of the three matters most over its range? These are their Sobol indices:",
    ),
    "dimers": Entry(
        "Chemistry",
        "The chemical Langevin equation of ∅ → A, A ⇌ B and 2 B → ∅, with a rate of up to 10⁵ for the second",
        "How many molecules are there on average",
        {"t": 10, "A": 50, "B": 50, "fast": 50000, "slow": 0.001},
        "t,slow",
        "the equations of the moments",
    ),
    "capture": Entry(
        "Biology",
        "Δu = 0 between two spheres, with ∂u/∂n = −binding · u on the cell and u = 1 far from it",
        "What is the chance that a molecule on the cell's surface gets away",
        {"x_0": 1, "x_1": 0, "x_2": 0, "binding": 2},
        "x_0,x_1",
        "its closed form",
    ),
    "fixation": Entry(
        "Biology",
        "½ p (1 − p) u″ + drift · u′ = 0, with u(0) = 0 and u(1) = 1",
        "What is the chance that a favoured, recessive allele takes over",
        {"p": 0.1, "selection": 3, "dominance": 0},
        "p,selection",
        "quadrature",
    ),
    "neuron": Entry(
        "Neuroscience",
        "½ noise² u″ + (current − v) u′ = −1, with u(1) = 0",
        "How long is the interval between spikes, if the current alone is too weak to fire",
        {"v": 0, "current": 0.8, "noise": 0.4},
        "current,noise",
        "quadrature",
    ),
    "decision": Entry(
        "Neuroscience",
        "½ u″ + gain · coherence · u′ = −[0, 1], with u = [1, 0] on the upper bound and 0 on the lower",
        "How often is a choice right, and how long does it take",
        {"x": 0, "gain": 2, "bound": 1, "coherence": 0.2},
        "coherence,bound",
        "its closed form",
        "calibrate decision.safetensors examples/gallery/decisions.csv --at x=0",
        "[decisions.csv](../examples/gallery/decisions.csv) has made-up accuracies and times, drawn with a gain of "
        "2.2 and a bound of 0.9. Both outputs are fitted at once:",
    ),
    "dividends": Entry(
        "Finance",
        "½ risk² u″ + profit · u′ = 0.1 u, with u(0) = 0 and u′(level) = 1",
        "What are the dividends worth until the firm is ruined",
        {"cash": 0.5, "level": 1.2, "profit": 0.2, "risk": 0.4},
        "level",
        "its closed form",
    ),
    "perpetual-put": Entry(
        "Finance",
        "max(½ vol² x² u″ + rate · x u′ − rate · u, 1 − x − u) = 0",
        "What is the put worth at the money",
        {"x": 1, "vol": 0.25, "rate": 0.06},
        "x,vol",
        "its closed form",
    ),
}

INTRODUCTION = f"""# Gallery

Ten short problem files, each trained for {SECONDS} s with default settings on two Zen 5 cores. A *scaled error* is
the RMS error over the solution's standard deviation, on 2,000 uniform points within the walls. `make gallery` remakes
this page in about 12 minutes. [Walls, steady states and several outputs](science.md) explains the keys.

    feynkac train examples/gallery/sphere.toml -o sphere.safetensors --time {SECONDS}
"""


def section(name, entry, options):
    """Its text, and its row in the table of contents."""
    model = trained(GALLERY / f"{name}.toml", name, SECONDS, options)
    case = Case(name, model.problem, getattr(solutions, name, None), max(32, int(2000 * min(options.scale, 1))))
    errors = np.ravel(case.scaled_errors(model(**case.inputs)))
    harness.show(name, scaled_error=errors.max(), reported=model.accuracy.scaled_error)
    held = {key: value for key, value in entry.at.items() if key not in entry.over.split(",")}
    figure = feynkac.plot(model.output(0), entry.over, held)
    figure.savefig(options.docs / "gallery" / f"{name}.png", dpi=70)
    error, title = " and ".join(f"{each:.2%}" for each in errors), model.problem.description
    where = ", ".join(f"{key} = {value:g}" for key, value in entry.at.items())
    answer = " and ".join(f"{value:.3g}" for value in np.ravel(model(**entry.at)))
    text = (GALLERY / f"{name}.toml").read_text().partition("\n\n")[2].replace("\n\n", "\n")
    parts = [
        f"## {name}",
        f"{title}. {entry.equation}.",
        f"```toml\n{text}```",
        f"![u over {entry.over}](gallery/{name}.png)",
        f"{entry.question}? At {where}, the model gives **{answer}**. "
        f"Its scaled error is {error}, against {entry.reference}.",
    ]
    if entry.then:
        command, saved, *words = shlex.split(entry.then)
        words = [GALLERY.parents[1] / word if word.endswith(".csv") else word for word in words]
        output = harness.command(command, harness.WORK / saved, *words).output
        parts += [entry.about_then, f"```text\n$ feynkac {entry.then}\n{output}```"]
    return "\n\n".join(parts), f"| [{name}](#{name}) | {entry.field} | {title} | {error} |"


if __name__ == "__main__":
    parser = harness.parser(__doc__)
    parser.add_argument("--docs", type=Path, default=harness.WORK, help="the folder for gallery.md and its pictures")
    parser.add_argument("--reuse-models", action="store_true", help="measure the models of the last run again")
    options = parser.parse_args()
    (options.docs / "gallery").mkdir(parents=True, exist_ok=True)
    sections, rows = zip(*(section(name, ENTRIES[name], options) for name in options.names or ENTRIES), strict=True)
    contents = "\n".join(["| File | Field | Solves for | Scaled error |", "|---|---|---|---|", *rows])
    (options.docs / "gallery.md").write_text("\n\n".join([INTRODUCTION + "\n" + contents, *sections]) + "\n")
