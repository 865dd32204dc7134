"""Families with a mean and a covariance, and k-means as their limit."""
