"""The peers that are built on PyTorch, each as one EM iteration over a tensor, from a given start.

`step(batches)` runs an iteration and returns the mean log-likelihood of the parameters before it.
"""

import torch
from pomegranate.distributions import Normal
from pomegranate.gmm import GeneralMixtureModel
from torchgmm.bayes.core import cholesky_precision
from torchgmm.bayes.gmm import GaussianMixtureModel, GaussianMixtureModelConfig
from torchgmm.bayes.gmm.metrics import CovarianceAggregator, MeanAggregator, PriorAggregator


def covariances_of(settings):
    precisions = torch.as_tensor(settings["precisions_init"])
    return 1 / precisions if precisions.ndim == 2 else precisions.inverse()


class TorchGmm:
    """torchgmm's model and aggregators, called as its trainer does but without Lightning's costs.

    With several batches, that takes one sweep for the means and another for the covariances.
    """

    def __init__(self, settings, like):
        self.kind, self.reg = settings["covariance_type"], settings["reg_covar"]
        self.shape, self.like = settings["means_init"].shape, like
        self.model = GaussianMixtureModel(GaussianMixtureModelConfig(*self.shape, self.kind))
        self.model.to(like)
        self.model.component_probs.copy_(torch.as_tensor(settings["weights_init"]))
        self.model.means.copy_(torch.as_tensor(settings["means_init"]))
        self.model.precisions_cholesky.copy_(
            cholesky_precision(covariances_of(settings), self.kind)
        )

    def step(self, batches):
        priors, means, covariances = (
            aggregator.set_dtype(self.like.dtype).to(self.like.device)
            for aggregator in (
                PriorAggregator(self.shape[0]),
                MeanAggregator(*self.shape),
                CovarianceAggregator(*self.shape, self.kind, self.reg),
            )
        )
        total = 0.0
        for batch in batches:
            resp, scores = self.responsibilities(batch)
            priors.update(resp)
            means.update(batch, resp)
            total += scores.sum(dtype=torch.float64)
        centres = means.compute()
        for batch in batches:
            resp = resp if len(batches) == 1 else self.responsibilities(batch)[0]
            covariances.update(batch, resp, centres)
        self.model.component_probs.copy_(priors.compute())
        self.model.means.copy_(centres)
        self.model.precisions_cholesky.copy_(cholesky_precision(covariances.compute(), self.kind))
        return float(total) / sum(map(len, batches))

    def responsibilities(self, batch):
        log_resp, scores = self.model(batch)
        return log_resp.exp(), scores


class Pomegranate:
    def __init__(self, settings, like):
        means, weights = (torch.tensor(settings[name]) for name in ("means_init", "weights_init"))
        components = [
            Normal(mean, covariance, settings["covariance_type"], check_data=False)
            for mean, covariance in zip(means, covariances_of(settings), strict=True)
        ]
        self.model = GeneralMixtureModel(components, weights, check_data=False).to(like)
        ones = torch.ones(means.shape[1]).to(like)
        diagonal = settings["covariance_type"] == "diag"
        self.ridge = settings["reg_covar"] * (ones if diagonal else ones.diag())

    def step(self, batches):
        total = sum(self.model.summarize(batch).double() for batch in batches)
        for component in self.model.distributions:  # it has no reg_covar of its own
            component._xxw_sum += self.ridge * component._w_sum
        self.model.from_summaries()
        return float(total) / sum(map(len, batches))
