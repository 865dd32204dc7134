"""The peers that run on a GPU, each as one EM iteration over a tensor, from a given start.

`step(batches)` runs an iteration and returns the mean log-likelihood of the parameters before it.
"""

import torch
from pomegranate.distributions import Normal
from pomegranate.gmm import GeneralMixtureModel
from torchgmm.bayes.core import cholesky_precision
from torchgmm.bayes.gmm import GaussianMixtureModel, GaussianMixtureModelConfig
from torchgmm.bayes.gmm.metrics import CovarianceAggregator, MeanAggregator, PriorAggregator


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
        self.model.precisions_cholesky.copy_(torch.as_tensor(settings["precisions_init"]))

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
        def tensor(array):
            return torch.tensor(array, dtype=like.dtype)

        components = [
            Normal(tensor(mean), tensor(unit), settings["covariance_type"], check_data=False)
            for mean, unit in zip(settings["means_init"], settings["precisions_init"], strict=True)
        ]
        self.model = GeneralMixtureModel(components, check_data=False).to(like)

    def step(self, batches):
        total = sum(self.model.summarize(batch).double() for batch in batches)
        self.model.from_summaries()
        return float(total) / sum(map(len, batches))
