"""Solutions of the files in science/ and in the gallery, by methods that share no code with feynkac."""

from functools import cache, partial
from pathlib import Path

import numpy as np
from scipy import fft, integrate, interpolate, special, stats

FILES = Path(__file__).with_name("science")
GALLERY = Path(__file__).parents[1] / "examples" / "gallery"


def insulated_box(t, x, k):
    """The cosine series of x², on each axis."""
    total = np.full(x.shape, 1 / 3)
    for n in range(1, 2001):
        decay = np.exp(-k * (n * np.pi) ** 2 * t)[:, None]
        total += 4 * (-1) ** n / (n * np.pi) ** 2 * decay * np.cos(n * np.pi * x)
    return total.sum(axis=1)


def rod(x, k, h):
    return (x * (2 + h) / (1 + h) - x * x) / (2 * k)


def exit_time(x, sigma):
    return (1 - (x * x).sum(axis=1)) / (sigma * sigma).sum(axis=1)


def double_well(x, T, y=None):
    """The integral of exp(V / T) from one wall, over that between both."""
    shares = np.linspace(0, 1, 801)

    def integral(end):
        grid = -0.9 + (end[:, None] + 0.9) * shares
        return integrate.simpson(np.exp((grid**2 - 1) ** 2 / T[:, None]), x=grid)

    return integral(x) / integral(np.full_like(x, 0.9))


def moments(t, x, kappa, theta, sigma):
    mean = theta + (x - theta) * np.exp(-kappa * t)
    return np.column_stack([mean, mean**2 - sigma**2 * np.expm1(-2 * kappa * t) / (2 * kappa)])


def stiff_reactions(t, A, B, kf, slow=0.001, output=(0, 1)):
    """The equations of the means and covariances. With a hundred molecules, third cumulants add less than 1e-4."""
    changes = np.array([[1, -1, 1, 0], [0, 1, -1, -2]])

    def speed(_, moments, kf, slow):
        (a, b), covariance = moments[:2], moments[2:].reshape(2, 2)
        rates = np.array([20, kf * a, kf * b, slow * (b * b + covariance[1, 1])])
        spread = np.array([[-kf, kf], [kf, -kf - 4 * slow * b]]) @ covariance
        return np.append(changes @ rates, spread + spread.T + changes * rates @ changes.T)

    def solve(t, a, b, kf, slow):
        found = integrate.solve_ivp(speed, (0, t), [a, b, 0, 0, 0, 0], "LSODA", args=(kf, slow), rtol=1e-8, atol=1e-8)
        return found.y[:2, -1] @ output

    return np.array([solve(*row) for row in np.broadcast(t, A, B, kf, slow)])


def van_der_pol(t, x, y, mu, s, paths=4096, steps=512):
    """Runge-Kutta steps, each with a constant force as its noise. The forces are cosine series on Sobol points."""
    found = np.empty(len(t))
    for first in range(0, len(t), 4):
        rows = slice(first, first + 4)
        normals = special.ndtri(stats.qmc.Sobol(steps, rng=first).random(paths // 2).clip(1e-12))
        forces = fft.idct(np.concatenate([normals, -normals]), norm="ortho").T.copy()
        h, damping = (t[rows] / steps)[:, None], mu[rows, None]
        state = np.repeat(np.stack([x[rows], y[rows]])[..., None], paths, axis=-1)
        for force in forces:
            speed = partial(_oscillator, damping, s[rows, None] / np.sqrt(h) * force)
            second = speed(state + h / 2 * (start := speed(state)))
            third = speed(state + h / 2 * second)
            state += h / 6 * (start + 2 * second + 2 * third + speed(state + h * third))
        found[rows] = state[0].mean(axis=1)
    return found


def _oscillator(damping, force, state):
    x, y = state
    return np.stack([y, damping * (1 - x * x) * y - x + force])


def mueller_brown_potential(x, y):
    terms = zip([-200, -100, -170, 15], [-1, -1, -6.5, 0.7], [0, 0, 11, 0.6], [-10, -10, -6.5, 0.7], strict=True)
    centres = [(1, 0), (0, 0.5), (-0.5, 1.5), (-1, 1)]
    return sum(
        height * np.exp(a * (x - p) ** 2 + b * (x - p) * (y - q) + c * (y - q) ** 2)
        for (height, a, b, c), (p, q) in zip(terms, centres, strict=True)
    )


_WELLS = np.array([[-0.558, 1.442], [0.623, 0.028]])


@cache
def _mesh(spacing):
    """A lattice of triangles, with nodes on the two circles and none within."""
    import skfem
    from scipy.spatial import Delaunay

    axes = [np.linspace(low, high, round((high - low) / spacing) + 1) for low, high in ((-1.5, 1.2), (-0.3, 2))]
    nodes = np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, 2)
    nodes = nodes[np.linalg.norm(nodes[:, None] - _WELLS, axis=-1).min(axis=1) > 0.1 + spacing / 2]
    angles = np.linspace(0, 2 * np.pi, round(0.7 / spacing), endpoint=False)
    circle = 0.1 * np.column_stack([np.cos(angles), np.sin(angles)])
    nodes = np.concatenate([nodes, *(well + circle for well in _WELLS)])
    triangles = Delaunay(nodes).simplices
    outside = np.linalg.norm(nodes[triangles].mean(axis=1)[:, None] - _WELLS, axis=-1).min(axis=1) > 0.1
    return skfem.MeshTri(nodes.T.copy(), triangles[outside].T.copy())


def mueller_brown(x, y, T, spacing=0.008):
    """Linear finite elements at seven temperatures, and the polynomial through them."""
    import skfem
    from skfem.helpers import dot, grad

    mesh = _mesh(spacing)
    basis = skfem.Basis(mesh, skfem.ElementTriP1())
    on_wells = np.linalg.norm(mesh.p.T[:, None] - _WELLS, axis=-1) < 0.1 + 1e-9
    temperatures, solutions = 20 + 10 * np.cos(np.linspace(0, np.pi, 7)), []
    for temperature in temperatures:

        def energy(u, v, w, temperature=temperature):
            potential = mueller_brown_potential(*w.x)
            return np.exp(-potential / temperature) * dot(grad(u), grad(v))

        matrix = skfem.BilinearForm(energy).assemble(basis)
        matrix = matrix.multiply(1 / matrix.diagonal()[:, None]).tocsr()
        held = np.flatnonzero(on_wells.any(axis=1))
        solutions.append(skfem.solve(*skfem.condense(matrix, x=on_wells[:, 1].astype(float), D=held)))
    values = interpolate.LinearNDInterpolator(mesh.p.T, np.transpose(solutions))(x, y)
    weights = interpolate.BarycentricInterpolator(temperatures, np.eye(len(temperatures)))(T)
    return (values * weights).sum(axis=1)


def sphere(t, x, k, biot):
    """The series in sin(z r) / (z r), whose roots of 1 − z cot z = biot are found by bisection."""
    low = np.pi * np.arange(400) + np.zeros((len(t), 1))
    roots = _bisected(lambda z: 1 - z / np.tan(z) - biot[:, None], low + 1e-9, low + np.pi - 1e-9)
    sizes = 4 * (np.sin(roots) - roots * np.cos(roots)) / (2 * roots - np.sin(2 * roots))
    shapes = np.sinc(roots * np.linalg.norm(x, axis=1)[:, None] / np.pi)
    return (sizes * shapes * np.exp(-(k * t)[:, None] * roots**2)).sum(axis=1)


def fin(x, y, length, h):
    """The series in cos(z y), with z tan(z / 4) = h."""
    x, y, length, h = (each[:, None] for each in (x, y, length, h))
    low = 4 * np.pi * np.arange(400) + 0 * h
    z = _bisected(lambda z: z * np.tan(z / 4) - h, low, low + 2 * np.pi - 1e-9)
    echo = (z - h) / (z + h)
    along = (np.exp(-z * x) + echo * np.exp(z * (x - 2 * length))) / (1 + echo * np.exp(-2 * z * length))
    return (4 * np.sin(z / 4) / (z / 2 + np.sin(z / 2)) * np.cos(z * y) * along).sum(axis=1)


def _bisected(rising, low, high):
    for _ in range(50):
        middle = (low + high) / 2
        low, high = np.where(rising(middle) < 0, (middle, high), (low, middle))
    return low


def _mean_passage_time(potential, diffusivity, start, lowest):
    """Up to 1, where the potential is in units of the temperature."""
    grid = np.linspace(lowest, 1, 3001)
    weights = np.exp(-potential(grid))
    slopes = integrate.cumulative_simpson(weights, x=grid, initial=0) / weights / diffusivity[:, None]
    rises = integrate.cumulative_simpson(slopes[:, ::-1], x=grid, initial=0)[:, ::-1]
    return np.array([np.interp(place, grid, row) for place, row in zip(start, rises, strict=True)])


def kramers(x, barrier, T, friction):
    return _mean_passage_time(lambda x: (barrier / T)[:, None] * (x * x - 1) ** 2, T / friction, x, -2.8)


def neuron(v, current, noise):
    return _mean_passage_time(lambda v: ((v - current[:, None]) / noise[:, None]) ** 2, noise**2 / 2, v, -3)


def fixation(p, selection, dominance):
    def integral(end):
        grid = end[:, None] * np.linspace(0, 1, 401)
        gains = grid * (grid + 2 * dominance[:, None] * (1 - grid))
        return integrate.simpson(np.exp(-2 * selection[:, None] * gains), x=grid)

    return integral(p) / integral(np.ones_like(p))


def dimers(t, A, B, fast, slow):
    return stiff_reactions(t, A, B, fast, slow, output=[1, 1])
