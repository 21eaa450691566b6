"""What a model holds, as text for people."""

from dataclasses import replace

import tomlkit

from feynkac.model.kinds import AnyForm
from feynkac.model.local_form import LocalForm
from feynkac.model.model import Model
from feynkac.model.record import Labels
from feynkac.model.restarted_form import RestartedForm
from feynkac.model.several_form import SeveralForm
from feynkac.problem.equation import Equation

_FORMS = {
    "anchored": "the initial function, rounded on one scale for the whole box",
    "free": "the network alone",
    "output": "the problem's own output formula",
    "smile": "Black's formula, with a learnt implied vol; errors weigh in vol points",
    "paper": "the network alone, as in the paper",
}
_REACHES = {
    "coupled": "local scales from the drift and the noise",
    "separate": "local scales from the drift and the noise",
    "frozen": "local scales from the noise at the start",
    "typical": "one typical scale for each state",
}


def problem_text(model: Model) -> str:
    """The model's problem as a problem file."""
    functions = model.problem.functions
    note = f"# Python functions, which are not stored: {', '.join(functions)}\n" if functions else ""
    data = model.problem.to_dict()
    for section in data.keys() & {"time", "state", "parameters"}:
        for name, entry in data[section].items():
            (table := tomlkit.inline_table()).update(entry)
            data[section][name] = entry["range"] if list(entry) == ["range"] else table
    return note + tomlkit.dumps(data)


def facts(model: Model) -> dict[str, str]:
    network, training, earlier = model.network, model.training, model.training.earlier
    return {
        "Network": f"{network.layout}, {network.levels} levels of width {network.width}, {network.size:,} weights",
        "Training": f"{training.recipe} recipe, {training.steps:,} steps of {training.batch:,} points in "
        f"{training.seconds:.0f} s{', interrupted' if training.interrupted else ''}"
        + f", from a model that had {earlier.steps:,} steps in {earlier.seconds:.0f} s"
        * bool(earlier.steps),
        **derived(model.problem.equation, model.form, training.labels),
        "Seed": str(training.seed),
        "Versions": ", ".join(f"{name} {version}" for name, version in training.versions.items()),
    }


def derived(equation: Equation, form: AnyForm, labels: Labels) -> dict[str, str]:
    """What training has derived from the equation."""
    if isinstance(form, RestartedForm) and (staging := labels.staging):
        found = derived(equation, form.inner, replace(labels, staging=None))
        found["Form"] += "; joined smoothly to exercise" * form.exercises
        length = (
            f"{staging.longest:.3g} of the local time scale" if equation.stationary else f"up to {staging.longest:.3g}"
        )
        found["Labels"] = (
            f"read the model after stages of {length}, {staging.in_a_row} in a row; in each: {found['Labels']}"
        )
        return found
    if isinstance(form, SeveralForm):
        parts = [derived(equation, each, labels) for each in form.forms]
        bounds = [part["Bounds"].replace("u", f"u_{k}") for k, part in enumerate(parts) if "Bounds" in part]
        found = parts[0] | {"Form": f"one for each of {len(parts)} outputs; the first: {parts[0]['Form']}"}
        return found | ({"Bounds": "; ".join(bounds)} if bounds else {})
    found = {"Form": _local(form) if isinstance(form, LocalForm) else _FORMS[form.kind]}
    if isinstance(form, LocalForm) and (count := form.features.pooled):
        shapes = equation.states | {name: each.shape for name, each in equation.box.inputs.items()}
        names = [name for name, shape in shapes.items() if shape == (count,)]
        found["Symmetry"] = f"the {count} components of {', '.join(names)} are exchangeable, and share one network"
    least, most = form.frame.least, form.frame.most
    if least is not None or most is not None:
        found["Bounds"] = ("" if least is None else f"{least:g} <= ") + "u" + ("" if most is None else f" <= {most:g}")
    sharing = f", which {labels.reuse} points share" * (labels.reuse > 1)
    paths = f"paths for each point: {labels.paths}{sharing}"
    return found | {"Labels": f"{labels.scheme} scheme; time steps: {labels.time_steps}; {paths}"}


def _local(form: LocalForm) -> str:
    if not (form.sights or form.walls or form.reflecting):
        return _FORMS["free"]
    switches = sum(array.size for sight in form.sights for array in sight.arrays)
    counts = {"kinks and steps": switches, "walls": len(form.walls.vols) if form.walls else 0}
    counts["reflecting walls"] = len(form.reflecting.vols) if form.reflecting else 0
    return "; ".join([_REACHES[form.reach], *(f"{name}: {count}" for name, count in counts.items() if count)])
