"""Choose a mixture for 178 wines, draw the picture in the README, and write a report.

The data are by Forina and others, from the UCI repository, and come with scikit-learn.
"""

import matplotlib.pyplot as plt
from sklearn.datasets import load_wine

from daskem import GaussianMixture, MixtureSearch, plots

wines = load_wine(as_frame=True).data[["alcohol", "flavanoids", "color_intensity", "proline"]]
grid = {"n_components": range(1, 8), "covariance_type": ["tied", "diag", "full"]}
search = MixtureSearch(GaussianMixture(random_state=0), grid).fit(wines)

figure, (left, middle, right) = plt.subplots(1, 3, figsize=(12, 3.3), layout="constrained")
plots.criterion(search, ax=left)
plots.ellipses(search, wines, columns=["flavanoids", "color_intensity"], ax=middle)
plots.density(search, wines, column="proline", ax=right)
figure.savefig("mixture.png", dpi=110)
plots.report(search, "wines.html", wines, title="Wines")
print(f"{search.best_params_} wins. Wrote mixture.png and wines.html")
