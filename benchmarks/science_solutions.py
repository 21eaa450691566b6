"""Solutions of the files in science/, by methods that share no code with feynkac. Each takes its inputs by name."""

from functools import cache

import numpy as np
from scipy import integrate, interpolate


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


def stiff_reactions(t, A, B, kf):
    """The equations of the means and covariances. With a hundred molecules, third cumulants add less than 1e-4."""
    changes = np.array([[1, -1, 1, 0], [0, 1, -1, -2]])

    def speed(_, moments, kf):
        (a, b), covariance = moments[:2], moments[2:].reshape(2, 2)
        rates = np.array([20, kf * a, kf * b, 0.001 * (b * b + covariance[1, 1])])
        spread = np.array([[-kf, kf], [kf, -kf - 0.004 * b]]) @ covariance
        return np.append(changes @ rates, spread + spread.T + changes * rates @ changes.T)

    def solve(t, a, b, kf):
        found = integrate.solve_ivp(speed, (0, t), [a, b, 0, 0, 0, 0], "LSODA", args=(kf,), rtol=1e-8, atol=1e-8)
        return found.y[1, -1]

    return np.array([solve(*row) for row in zip(t, A, B, kf, strict=True)])


def van_der_pol(t, x, y, mu, s, paths=2048, steps=1000):
    """Monte Carlo with antithetic paths. Each step is half its noise, a Runge-Kutta step, and the other half."""
    rng, h = np.random.default_rng(0), (t / steps)[:, None].astype(np.float32)
    mu, kick = mu[:, None].astype(np.float32), (s[:, None] * np.sqrt(h)).astype(np.float32)

    def speed(state):
        return np.stack([state[1], mu * (1 - state[0] ** 2) * state[1] - state[0]])

    found = np.empty(len(t))
    whole = h, mu, kick
    for first in range(0, len(t), 16):
        rows = slice(first, first + 16)
        h, mu, kick = (each[rows] for each in whole)
        state = np.repeat(np.stack([x[rows], y[rows]])[..., None], paths, axis=-1).astype(np.float32)
        for step in range(steps + 1):
            normals = rng.standard_normal(paths // 2, np.float32)
            state[1] += kick * np.concatenate([normals, -normals]) * (1 if step else 0.5**0.5)
            if step < steps:
                first_stage = speed(state)
                second = speed(state + h / 2 * first_stage)
                third = speed(state + h / 2 * second)
                state += h / 6 * (first_stage + 2 * second + 2 * third + speed(state + h * third))
        found[rows] = state[0].mean(axis=1)
    return found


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
