"""Factor analysers beside diagonal Gaussians on `pixels`: python -m benchmarks.factors

Both are default fits of 100 components to the 60,000 training images, scored on the 10,000 test
images. A score of the training images is set beside the float32 matrix product that it cannot do
without. All times are processor seconds on one thread.
"""

import time
import warnings

import dask
import numpy as np
from threadpoolctl import threadpool_limits

import daskem
from benchmarks.images import pixels
from daskem.errors import DegenerateFitWarning

N_COMPONENTS, N_FACTORS = 100, 5


def timed(work, *arguments):
    start = time.process_time()
    work(*arguments)
    return time.process_time() - start


def product_seconds(rows, n_products):
    """Time the product of the rows with so many vectors, in tiles that stay in the cache."""
    vectors = np.ones((n_products, rows.shape[1]), rows.dtype)
    return sum(timed(np.dot, vectors, tile.T) for tile in np.array_split(rows, len(rows) // 1000))


def main():
    train, test = pixels()
    families = {
        "diagonal Gaussians": (daskem.families.Gaussian("diag"), 2),
        f"{N_FACTORS} factors": (daskem.families.FactorAnalyzer(N_FACTORS), N_FACTORS + 2),
    }
    print("| Components | Held out, nats an image | Fit, s | Passes | Score, s | Product, s |")
    print("|---|---|---|---|---|---|")
    for name, (family, products_per_component) in families.items():
        model = daskem.Mixture(family, N_COMPONENTS, random_state=0)
        fit = timed(model.fit, train)
        score = timed(model.score, train)
        product = product_seconds(train, N_COMPONENTS * products_per_component)
        print(
            f"| {name} | {model.score(test):,.1f} | {fit:.0f} | {model.n_passes_} "
            f"| {score:.2f} | {product:.2f} |",
            flush=True,
        )


if __name__ == "__main__":
    warnings.simplefilter("ignore", DegenerateFitWarning)
    with dask.config.set(num_workers=1), threadpool_limits(1):
        main()
