"""Factor analysers: Gaussians whose covariance is a diagonal plus a matrix of low rank."""
