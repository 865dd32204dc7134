"""Whole tasks, such as a fit or a prediction, as functions of a `Table` and a `FittedModel`.

They know no estimator, so the estimators, the command line and the plots all build on them.
"""
