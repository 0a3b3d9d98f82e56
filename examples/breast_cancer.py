"""Is the breast cancer data linearly separable? Only just, and its units hide by how much.

Usage: python examples/breast_cancer.py [OUT.png]
"""

import sys

from sklearn.datasets import load_breast_cancer

from widemargin import diagnose_scale, max_margin, plot_margin, standardize

data = load_breast_cancer()
X, y = data.data, data.target_names[data.target]

raw = max_margin(X, y)
print(f"Raw: margin {raw.margin:.10g}, held up by {len(raw.support)} of {len(X)} rows.")
print(raw.prove(X, y))

diagnosis = diagnose_scale(X)
dominant = " and ".join(data.feature_names[list(diagnosis.dominant)])
print(f"Distances are decided by {dominant}; {len(diagnosis.invisible)} columns are invisible.")

Z, _ = standardize(X)
print(f"Standardised: margin {max_margin(Z, y).margin:.10g}.")

picture = sys.argv[1] if len(sys.argv) > 1 else "breast_cancer.png"
plot_margin(raw, X, y).savefig(picture)
print(f"Drew {picture}.")
