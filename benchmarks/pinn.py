"""DeepXDE's physics-informed network on two of the families in science/, with the parameters as further inputs.

As in its own examples: a dense tanh network with Glorot's weights, Adam at 1e-3 and then L-BFGS. Initial and absorbing
conditions are built into the output, and inputs are scaled to [−1, 1].
"""

import os
import time
from contextlib import redirect_stdout

os.environ["DDE_BACKEND"] = "pytorch"

import deepxde as dde
import numpy as np
import torch

# Hidden layers, and the share of the time that Adam gets.
SETTINGS = [([50] * 3, 0.3), ([32] * 4, 0.1)]


class Deadline(dde.callbacks.Callback):
    def __init__(self, end):
        super().__init__()
        self.end = end

    def on_epoch_end(self):
        self.model.stop_training = time.perf_counter() > self.end


def insulated_box():
    """The inputs are t, x and k."""

    def residual(z, u):
        laplacian = sum(dde.grad.hessian(u, z, i=axis, j=axis) for axis in (1, 2, 3))
        return dde.grad.jacobian(u, z, j=0) - z[:, 4:] * laplacian

    def insulated(axis):
        def on_face(z, _):
            return np.isclose(z[axis], [0, 1]).any() and z[0] > 0

        return dde.icbc.OperatorBC(box, lambda z, u, _: dde.grad.jacobian(u, z, j=axis), on_face)

    def output(z, network):
        # The root lets the slope at a wall leave that of the initial function at once.
        return (z[:, 1:4] ** 2).sum(1, keepdim=True) + torch.sqrt(z[:, :1] + 1e-4) * network

    box = dde.geometry.Hypercube([0, 0, 0, 0, 0.02], [1, 1, 1, 1, 0.2])
    return dde.data.PDE(box, residual, [insulated(axis) for axis in (1, 2, 3)], 2000, 1000), box, output


def double_well():
    """The inputs are x and T."""

    def residual(z, u):
        x = z[:, :1]
        return z[:, 1:] * dde.grad.hessian(u, z, i=0, j=0) - 4 * x * (x * x - 1) * dde.grad.jacobian(u, z, j=0)

    def output(z, network):
        share = (z[:, :1] + 0.9) / 1.8
        return share + share * (1 - share) * network

    box = dde.geometry.Hypercube([-0.9, 0.05], [0.9, 0.5])
    return dde.data.PDE(box, residual, [], 2000), box, output


def trained(name, layers, adam_share, seconds):
    """A function of rows of inputs. Importing PyTorch is not counted."""
    dde.config.set_random_seed(0)
    started = time.perf_counter()
    data, box, output = {"insulated-box-3": insulated_box, "double-well": double_well}[name]()
    network = dde.nn.FNN([box.dim, *layers, 1], "tanh", "Glorot uniform")
    low, width = torch.tensor(box.xmin), torch.tensor(box.xmax - box.xmin)
    network.apply_feature_transform(lambda z: 2 * (z - low) / width - 1)
    network.apply_output_transform(output)
    model = dde.Model(data, network)
    with open(os.devnull, "w") as nowhere, redirect_stdout(nowhere):
        model.compile("adam", lr=1e-3)
        model.train(iterations=10**7, callbacks=[Deadline(started + adam_share * seconds)])
        dde.optimizers.set_LBFGS_options(maxiter=10**7, gtol=0)
        # In short rounds, so that it meets the deadline.
        dde.optimizers.LBFGS_options |= {"iter_per_step": 100, "fun_per_step": 125}
        model.compile("L-BFGS")
        model.train(callbacks=[Deadline(started + seconds)])
    return lambda rows: model.predict(rows)[:, 0]
