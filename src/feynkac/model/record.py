"""The record of how a model was trained."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Staging:
    """How labels that read the model are put together from stages."""

    longest: float
    shortest: float
    """The most time that one stage takes, and the least that a fast reaction can make of it."""
    in_a_row: int
    """How many a training path makes."""
    midway: int
    """Paths that end within a stage, to read the rates that depend on u."""
    cheap: int
    """Paths that serve as a control variate, and do not read the model."""
    life: float = 0.0
    """Without a horizon, about how long a path goes on. It and `longest` are then in local time scales."""


@dataclass(frozen=True)
class Labels:
    """How the training labels are simulated."""

    scheme: str
    time_steps: int
    paths: int
    """For each point."""
    double: bool
    """Whether paths need float64, as when a range is narrow beside its distance from 0."""
    bias: float | None
    """The RMS time-step bias measured before training. None if the user chose the scheme or the steps.

    Without a horizon it is 0, and only validation measures it.
    """
    reuse: int = 1
    """How many points share each set of paths."""
    staging: Staging | None = None
    """If there is one, time steps and paths are those of a stage."""
    biases: tuple[float | None, ...] = ()
    """With several outputs, the `bias` of each at the steps that it alone would need, which are no more."""

    @property
    def chosen_by_user(self) -> bool:
        """Whether the scheme or the steps were given, and so may be too coarse."""
        return self.bias is None


@dataclass(frozen=True)
class Earlier:
    """All the training of the model that a run went on from."""

    steps: int = 0
    seconds: float = 0.0


@dataclass(frozen=True)
class TrainingRecord:
    recipe: str
    seed: int
    labels: Labels
    batch: int
    target: float | None
    steps: int
    seconds: float
    interrupted: bool
    curve: list[tuple[float, int, float]]
    """Seconds, steps and the scaled error as estimated during training."""
    versions: dict[str, str]
    earlier: Earlier = field(default_factory=Earlier)

    @property
    def in_all(self) -> Earlier:
        return Earlier(self.earlier.steps + self.steps, self.earlier.seconds + self.seconds)
