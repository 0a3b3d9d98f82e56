"""Many small fits in one call, beside scikit-learn with n_jobs=2.

python benchmarks/many_fits.py FOLDER [WORD ...]

FOLDER holds haxby.npz. Words pick the jobs whose titles have them. scikit-learn is timed on the
share of each job that is shown, and its time is scaled up.
"""

import sys
import time
import warnings
from pathlib import Path

import numpy as np
from joblib import Parallel, delayed
from scipy.spatial import cKDTree
from sklearn import feature_selection, model_selection, svm
from sklearn.model_selection import LeaveOneGroupOut, LeaveOneOut
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from timing import duration

import widemargin as wm

N_JOBS, BY_RUN = 2, LeaveOneGroupOut()


def haxby(folder, pair):
    data = np.load(Path(folder) / "haxby.npz")
    kept = np.isin(data["label"], np.unique(data["label"])[pair])
    tree = cKDTree(data["voxels"])
    subsets = [np.array(own) for own in tree.query_ball_point(data["voxels"], 3)]
    return data["X"][kept].astype(float), data["label"][kept], data["run"][kept], subsets


def brain(n_columns, seed):
    """Twelve runs of 18 scans. Neighbouring columns are correlated, and a few carry the label."""
    rng = np.random.default_rng(seed)
    y, X = np.tile([0, 1], 108), rng.normal(size=(216, n_columns))
    X += 0.5 * np.roll(X, 1, axis=1)
    X[:, :: n_columns // 40] += 0.5 * y[:, None]
    subsets = [np.arange(start, start + 33) for start in range(min(n_columns, 1033) - 33)]
    return X, y, np.arange(216) // 18, subsets


def mixtures(seed):
    """Expression of 500 genes in 22 kinds of cell, and 200 noisy mixtures of those."""
    rng = np.random.default_rng(seed)
    X = np.exp(1.2 * rng.normal(size=(500, 1)) + rng.normal(size=(500, 22)))
    Y = X @ rng.dirichlet(np.ones(22), 200).T * np.exp(0.3 * rng.normal(size=(500, 200)))
    return (X - X.mean()) / X.std(), (Y - Y.mean(axis=0)) / Y.std(axis=0)


def searchlight(make, data, every):
    X, y, runs, subsets = data
    options = {"groups": runs, "cv": BY_RUN}

    def theirs():
        score = delayed(model_selection.cross_val_score)
        jobs = (score(make(svm), X[:, own], y, **options) for own in subsets[::every])
        return np.mean(Parallel(N_JOBS)(jobs), axis=1)

    def ours():
        return wm.searchlight(make(wm), X, y, subsets, n_jobs=N_JOBS, **options)[::every]

    return ours, theirs, len(subsets[::every]) / len(subsets)


def permutations(make, data, count, *, cv=BY_RUN, by_hand=False):
    X, y, runs, _ = data
    options = {"groups": runs if cv is BY_RUN else None, "cv": cv, "n_jobs": N_JOBS}
    total = 1000 if cv is BY_RUN else 100

    def theirs():
        model, rows = (svm.SVC(kernel="precomputed"), X @ X.T) if by_hand else (make(svm), X)
        test = model_selection.permutation_test_score
        return test(model, rows, y, n_permutations=count, **options)[1]

    def ours():
        return wm.permutation_test_score(make(wm), X, y, n_permutations=total, **options)[1][:count]

    # scikit-learn scores the true labels on one core, which takes as long as two permutations.
    return ours, theirs, (count + 2) / (total + 2)


def leave_one_out(make, X, y, every=5):
    def theirs():
        folds = list(LeaveOneOut().split(X))[::every]
        return model_selection.cross_val_score(make(svm), X, y, cv=folds, n_jobs=N_JOBS)

    def ours():
        return wm.cross_val_score(make(wm), X, y, cv=LeaveOneOut(), n_jobs=N_JOBS)[::every]

    return ours, theirs, 1 / every


def elimination(make, X, y):
    def support(module, models):
        return lambda: module.RFE(make(models)).fit(X, y).support_ * 1.0

    return support(wm, wm), support(feature_selection, svm), 1.0


def each_target(make, X, Y, every=4):
    def theirs():
        models = Parallel(N_JOBS)(delayed(make(svm).fit)(X, y) for y in Y.T[::every])
        return np.array([model.coef_ for model in models])

    def ours():
        models = wm.fit_each(make(wm), X, Y, n_jobs=N_JOBS)
        return np.array([model.coef_ for model in models[::every]])

    return ours, theirs, 1 / every


def jobs(folder, seed=1):
    faces, made, wide = haxby(folder, [3, 4]), brain(2000, seed), brain(20_000, seed)
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(1000, 20))
    y = X[:, 0] * X[:, 1] + X[:, 2] + 0.5 * rng.normal(size=1000) > 0
    genes = rng.normal(size=(100, 5000))
    sick = genes[:, :20].sum(axis=1) > 0

    def planes(module):
        return module.LinearSVC()

    def linear(module):
        return module.SVC(kernel="linear")

    def rbf(module):
        return module.SVC()

    def nu(module):
        return module.NuSVR(kernel="linear")

    def scaled(make):
        return lambda module: make_pipeline(StandardScaler(), make(module))

    return {
        "Searchlight, haxby, LinearSVC": searchlight(planes, faces, 2),
        "Searchlight, generated, LinearSVC": searchlight(planes, made, 5),
        "Searchlight, haxby, linear SVC": searchlight(linear, faces, 5),
        "Searchlight, generated, linear SVC": searchlight(linear, made, 20),
        "Searchlight, haxby, scaler and LinearSVC": searchlight(scaled(planes), faces, 5),
        "Searchlight, haxby, RBF": searchlight(rbf, faces, 5),
        "1,000 permutations, 216 × 20,000, scaler": permutations(scaled(linear), wide, 4),
        "1,000 permutations, no scaler; peer precomputed": permutations(
            linear, wide, 200, by_hand=True
        ),
        "1,000 permutations, haxby, scaler": permutations(scaled(linear), faces, 40),
        "100 permutations, scaler, stratified folds": permutations(scaled(linear), wide, 4, cv=5),
        "Leave-one-out, RBF, 1,000 × 20": leave_one_out(rbf, X, y),
        "Leave-one-out, scaler and RBF": leave_one_out(scaled(rbf), X, y),
        "RFE, 100 × 5,000, linear SVC": elimination(linear, genes, sick),
        "RFE, 100 × 5,000, LinearSVC": elimination(planes, genes, sick),
        "Linear NuSVR, 500 × 22, 200 targets": each_target(nu, *mixtures(seed)),
    }


def timed(job):
    """The best of three runs, or of fewer if they are long."""
    times = []
    while len(times) < 3 and sum(times) < 5:
        start, answer = time.perf_counter(), job()
        times.append(time.perf_counter() - start)
    return min(times), answer


def main(folder, *words):
    warnings.simplefilter("ignore")
    Parallel(N_JOBS)(delayed(svm.SVC().get_params)() for _ in range(8))  # starts its processes
    print("| Job | Ours | scikit-learn | Share timed | Speed-up | Mean difference |")
    print("|---|---|---|---|---|---|")
    for title, (ours, theirs, share) in jobs(folder).items():
        if not words or any(word in title for word in words):
            ours()
            (own, found), (other, expected) = timed(ours), timed(theirs)
            cells = duration(own), duration(other / share), f"{share:.1%}"
            cells += f"{other / share / own:.0f}×", f"{np.abs(found - expected).mean():.1g}"
            print(f"| {title} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
