"""How a budget is spent: on the network, on the paths of a label, on a batch and on time steps."""

import math
from typing import Any, NamedTuple

import jax
import numpy as np

from feynkac import hardware
from feynkac.estimation.simulator import Simulator
from feynkac.estimation.steps import Tolerance
from feynkac.model.features import Expanded
from feynkac.model.kinds import AnyNetwork
from feynkac.networks.multilevel import Multilevel
from feynkac.networks.pooled import Pooled
from feynkac.problem.formula import Formula
from feynkac.problem.hints import Task
from feynkac.training.labels import network_seconds
from feynkac.training.settings import Settings

_FEWEST_PATHS, _MOST_PATHS, _MOST_SHARED_PATHS = 32, 256, 1024
# The most that a label takes by the cost model, if its paths are dear. It leaves two minutes 20,000 steps or more.
_SECONDS_A_LABEL = 3e-4
# A smile is wanted to a share of each option's own value, which takes many paths. So they serve this many strikes.
_STRIKES, _MOST_SMILE_PATHS = 16, 2048


class Sizes(NamedTuple):
    reuse: int
    paths: int
    batch: int
    rate: float


def sizes(task: Task, settings: Settings, simulator: Simulator, steps: int, network: AnyNetwork) -> Sizes:
    hints, device, path_seconds = task.hints, hardware.current(), steps * simulator.seconds
    eager = _is_eager(task, network)
    # Labels get a little more of the time than the network does.
    alone = 1.5 * network_seconds(network.work) / path_seconds
    # Many inputs take many different points too, so those share paths only if they must.
    spread_thin = not isinstance(network, Pooled) and task.features > 16 and alone >= 2 * _FEWEST_PATHS
    most_reuse = 2 if eager else math.inf
    reuse = _power_of_2(hints.reuse or (1 if spread_thin else min(_reuse(task, simulator, path_seconds), most_reuse)))
    balanced = reuse * alone
    paths = min(balanced, _MOST_SMILE_PATHS if task.learns_smile else _MOST_PATHS * (1 if reuse == 1 else 2))
    if not simulator.unbiased:
        # With many inputs too, such a run ends limited by the labels' noise more than by its steps.
        paths = min(2 * paths, _MOST_PATHS) if spread_thin else paths
        # A solution of few inputs needs few points, and Sobol points gain more from one large label than from two.
        ample = (
            _SECONDS_A_LABEL * min(effort_of(settings) / 120, 1) * min(5 / task.features, 1) ** 2 / device.path_speed
        )
        paths = max(paths, min(reuse * ample / path_seconds, _MOST_PATHS if reuse == 1 else _MOST_SHARED_PATHS))
    paths = _power_of_2(hints.paths or np.clip(paths, _FEWEST_PATHS, 128 if eager else None))
    # Where labels take longer than is balanced, smaller batches give the optimiser more steps for them.
    return Sizes(reuse, paths, *batch_and_rate(task, settings, network, 256 * balanced / paths))


def batch_and_rate(task: Task, settings: Settings, network: AnyNetwork, wanted: float = 256) -> tuple[int, float]:
    eager, hints = _is_eager(task, network), task.hints
    each = _power_of_2(np.clip(wanted, 64, 128 if eager else 256))
    batch = settings.batch or hints.batch or each * hardware.current().batch * jax.device_count()
    return batch, settings.rate or hints.rate or (7e-3 if eager else 3.5e-3) * min(batch / 256, 1) ** 0.4


def _is_eager(task: Task, network: AnyNetwork) -> bool:
    """Which of many components leads is learnt from rare arrangements of them. That takes many steps on many
    different points, and quiet labels help little."""
    return isinstance(network, Pooled) and _has_rivals(task)


def _power_of_2(number: float) -> int:
    return 2 ** round(math.log2(number))


def _has_rivals(task: Task) -> bool:
    """Whether a formula picks the largest or the least entry of an array."""
    terms = [term for term in task.equation.written.values() if isinstance(term, Formula)]
    nodes = (node for term in terms for each in (term, *term.definitions.values()) for node in each.expression.walk())
    return any(node.operation in ("max", "min", "sort") and len(node.arguments) == 1 for node in nodes)


def sketch(task: Task, settings: Settings, pooled: int, intricate: bool = False) -> AnyNetwork:
    """The network, with about as many inputs as its form will give it.

    Over a long horizon, the drift can wind u into `intricate` shapes even in few inputs. A smile of three or more
    parameters counts as such too, since its wings matter as much as its centre.
    """
    intricate = intricate or (task.learns_smile and task.features >= 5)
    inputs = task.features if not pooled else Expanded(pooled=pooled).size(task) // 2 + 8
    # A wider network ends better but takes longer. With very many inputs, each level's first matrix is the cost.
    width, levels = task.hints.width or _width(effort_of(settings), inputs, intricate), 3 if inputs <= 64 else 2
    if not pooled:
        return Multilevel(2 * inputs + 2, width, levels, layout=settings.network)
    return Pooled(2 * inputs + 6 * pooled, width, levels, layout=settings.network, components=pooled, own=6)


def _width(effort: float, inputs: int, intricate: bool) -> int:
    if intricate and 45 <= effort < 10_000:
        return 64
    if effort < 100 or inputs <= 5:
        return 32
    if effort >= 10_000 or (effort >= 250 and 32 < inputs <= 64):
        return 96
    return 48 if effort < 1000 else 64


def _reuse(task: Task, simulator: Simulator, path_seconds: Any) -> Any:
    """Points that differ only in a strike, a spot or the like share their paths, if those are dear."""
    if task.option and task.learns_smile and task.option.column in task.equation.payoff_only_columns:
        return _STRIKES
    dear = _FEWEST_PATHS * path_seconds > network_seconds(25_000) / 4
    # A path of one step costs little more than moving it to another start.
    columns = task.equation.payoff_only_columns if simulator.unbiased else simulator.parts.sharing.columns
    return np.where(dear & bool(columns.size and not task.hints.gives_form), 8, 1)


def effort_of(settings: Settings) -> float:
    """The budget, in seconds of a laptop."""
    device = hardware.current()
    return settings.seconds * (device.batch if settings.steps else device.network_speed) * jax.device_count()


def bias_tolerance(simulator: Simulator, task: Task, settings: Settings, pooled: bool) -> Tolerance:
    """A bias that stays well under the scaled error that the run can reach."""
    # Pooled components are learnt as one.
    inputs = min(task.features, 8) if pooled else task.features
    # Fitting p numbers to n paths leaves an error of noise · √(p / n). Runs end at two or three times that.
    unknowns = min(20 * inputs**2, 50_000)
    # Without any noise, the network's own error falls about as the root of the time, and grows with the inputs.
    floor = float(np.clip(2.5e-4 * math.sqrt(120 / effort_of(settings)) * max(1, inputs / 6), 3e-5, 3e-3))

    def tolerance(steps: np.ndarray, noise: float) -> np.ndarray:
        paths = settings.seconds * jax.device_count() / (steps * simulator.seconds)
        # Where even the fewest paths are dearer than the network, it gets fewer steps and ends further off.
        label_seconds = _FEWEST_PATHS * steps * simulator.seconds / _reuse(task, simulator, steps * simulator.seconds)
        starved = np.maximum(label_seconds / network_seconds(25_000), 1)
        allowed = np.hypot(floor * np.sqrt(starved), noise * np.sqrt(unknowns / paths))
        return np.minimum(allowed, min(0.01, (settings.target or math.inf) / 4))

    return tolerance
