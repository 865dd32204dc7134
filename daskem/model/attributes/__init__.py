"""A `FittedModel` as an estimator's public attributes, such as `means_`, and back.

Those attributes are an estimator's state, because users set them by hand and files hold them.
Each estimator has a module here with two pure functions:

- `to_attributes(fitted)` returns the attributes by name.
- `from_attributes(settings, attributes)` returns the `FittedModel` that they describe.
"""
