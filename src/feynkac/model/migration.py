"""Descriptions of earlier formats, in the words of the present one."""

from dataclasses import asdict
from typing import Any

from feynkac.model.frame import Frame
from feynkac.problem.box import Box


def from_format_1(description: dict[str, Any], box: Box) -> dict[str, Any]:
    """It had one record for all kinds of form, with the features' scales in it, and one kind of network."""
    old = description["form"]
    features: dict[str, Any] = {"kind": "raw" if old["kind"] == "paper" else "expanded"}
    if old.get("centres"):
        features = {"kind": "written", "centres": old["centres"], "spreads": old["spreads"]}
    frame = asdict(Frame.of(box, old["mean"], old["deviation"]))
    form = {**old, "frame": frame, "features": features, "outputs": old.get("heads", 1)}
    return {**description, "form": form, "network": {**description["network"], "kind": "multilevel"}}
