"""The EM algorithm: a model, its M-step, strategies that propose models, and their driver."""
