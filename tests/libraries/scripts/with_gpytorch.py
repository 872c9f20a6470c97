"""Exact regression with a Gaussian process."""

import gpytorch
import torch
from common import log


class Regression(gpytorch.models.ExactGP):
    def __init__(self, *data):
        super().__init__(*data)
        self.mean = gpytorch.means.ConstantMean()
        self.covariance = gpytorch.kernels.ScaleKernel(gpytorch.kernels.RBFKernel())

    def forward(self, x):
        return gpytorch.distributions.MultivariateNormal(self.mean(x), self.covariance(x))


torch.manual_seed(0)
x = torch.linspace(0, 1, 100)
y, test_x = torch.sin(6 * x) + 0.2 * torch.randn(100), torch.linspace(0, 1, 7)
likelihood = gpytorch.likelihoods.GaussianLikelihood()
model = Regression(x, y, likelihood)
if torch.cuda.is_available():
    x, y, test_x, model = x.cuda(), y.cuda(), test_x.cuda(), model.cuda()

optimizer = torch.optim.Adam(model.parameters(), lr=0.1)
evidence = gpytorch.mlls.ExactMarginalLogLikelihood(likelihood, model)
for _ in range(16):
    optimizer.zero_grad()
    loss = -evidence(model(x), y)
    loss.backward()
    optimizer.step()
    log(loss)

model.eval()
with torch.no_grad(), gpytorch.settings.fast_pred_var():
    predicted = likelihood(model(test_x))
    log(predicted.mean.square().mean() + predicted.variance.mean())
