"""What a model holds, as text for people."""

import tomlkit

from feynkac.model.model import Model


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
    network, training, labels = model.network, model.training, model.training.labels
    return {
        "Network": f"{network.layout}, {network.levels} levels of width {network.width}, {network.size:,} weights",
        "Training": f"{training.recipe} recipe, {training.steps:,} steps of {training.batch:,} points in "
        f"{training.seconds:.0f} s{', interrupted' if training.interrupted else ''}",
        "Labels": f"{labels.scheme} scheme; time steps: {labels.time_steps}; paths for each point: {labels.paths}",
        "Seed": str(training.seed),
        "Versions": ", ".join(f"{name} {version}" for name, version in training.versions.items()),
    }
