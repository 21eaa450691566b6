"""What a user can ask of a training run."""

from dataclasses import dataclass
from typing import Any

from feynkac.errors import FeynkacError
from feynkac.estimation.resolution import MAX_STEPS
from feynkac.networks.multilevel import LAYOUTS, Layout
from feynkac.options import check_choice, check_positive, check_whole

DEFAULT_SECONDS = 120.0


@dataclass(frozen=True)
class Settings:
    """Each setting that is None follows from the problem."""

    time: float | None = None
    """Seconds of wall time, compilation included. 120 unless `steps` is given."""
    steps: int | None = None
    """Optimiser steps. With the same seed they give the same model on one machine."""
    target: float | None = None
    """Stop as soon as the validated scaled error is under this."""
    seed: int = 0
    recipe: str = "default"
    """"default", or "paper" for the method of Berner, Dablander and Grohs."""
    scheme: str | None = None
    """"exact", "affine", "square-root", "second-order", "exponential" or "euler"."""
    sde_steps: int | None = None
    """Time steps along each path."""
    network: Layout = "multilevel"
    """Or one of the paper's ablations: "no-residuals" or "feedforward"."""
    batch: int | None = None
    """Points in each optimiser step."""
    rate: float | None = None
    """The largest learning rate."""
    q: int | None = None
    """The paper's recipe only: the network's width over its number of inputs (5 by default)."""
    decay: float | None = None
    """The paper's recipe only: the factor by which the rate falls at each stage (0.4 by default)."""

    def __post_init__(self) -> None:
        if self.time is not None and self.steps is not None:
            raise FeynkacError("give time or steps, not both")
        for name in ("time", "target", "rate", "decay"):
            if getattr(self, name) is not None:
                object.__setattr__(self, name, check_positive(name, getattr(self, name)))
        limits = {"steps": (1, 2**31 - 1), "sde_steps": (1, MAX_STEPS), "batch": (2, 2**20), "q": (1, 64), "seed": (0,)}
        for name, ends in limits.items():
            if getattr(self, name) is not None or name == "seed":
                object.__setattr__(self, name, check_whole(name, getattr(self, name), *ends))
        check_choice("recipe", self.recipe, ("default", "paper"))
        check_choice("network", self.network, LAYOUTS)
        if self.recipe != "paper" and (self.q or self.decay):
            raise FeynkacError('q and decay belong to the paper\'s recipe; choose the recipe "paper" too')
        if self.decay and self.decay > 1:
            raise FeynkacError(f"decay must be at most 1, not {self.decay}")

    @property
    def seconds(self) -> float:
        """The time budget or, for a run by steps, about what they take on a laptop."""
        return self.steps / 200 if self.steps else self.time or DEFAULT_SECONDS

    def progress(self, steps: Any, seconds: Any) -> Any:
        """The share of the budget that is spent, for numbers or arrays."""
        return steps / self.steps if self.steps else seconds / self.seconds
