"""The workflows that make a `FittedModel`: a fit, an online update, and a search among fits."""
