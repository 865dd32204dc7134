"""Real data sets, each as rows to fit, rows to hold out, and a number of components.

Fashion-MNIST is Zalando Research's (Xiao, Rasul and Vollgraf, 2017), from Debian's package
dataset-fashion-mnist. The others come with scikit-learn, which credits them; the photograph needs
Pillow.
"""

import numpy as np
from sklearn import datasets
from sklearn.decomposition import PCA
from sklearn.model_selection import train_test_split

from benchmarks.images import grey_levels


def reduced(train, test, d):
    pca = PCA(d, svd_solver="covariance_eigh").fit(train)
    return pca.transform(train), pca.transform(test)


def split(rows):
    return train_test_split(rows, test_size=0.25, random_state=0)


def fashion():
    return *reduced(grey_levels("train") / 255, grey_levels("t10k") / 255, 50), 32


def photograph():
    pixels = datasets.load_sample_image("china.jpg").reshape(-1, 3)
    # Noise of one grey level keeps a component from winning by collapsing onto a level.
    return *split(pixels + np.random.default_rng(0).random(pixels.shape)), 16


def digits():
    return *reduced(*split(datasets.load_digits().data), 15), 10


def breast_cancer():
    return *split(datasets.load_breast_cancer().data[:, :10]), 3


def diabetes():
    return *split(datasets.load_diabetes(scaled=False).data[:, [0, 2, 3, 4, 6, 8, 9]]), 3


def wine():
    return *split(datasets.load_wine().data), 3


DATA_SETS = {
    each.__name__: each for each in (wine, diabetes, breast_cancer, digits, photograph, fashion)
}
