"""`cmkit train` and `cmkit score` with PCA and MAE, as a pandas and scikit-learn script.

python peer_score.py train healthy.csv model.joblib
python peer_score.py score recording.csv model.joblib > scores.csv
"""

import sys

import joblib
import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view
from sklearn.decomposition import PCA
from sklearn.preprocessing import StandardScaler

WINDOW = 32


def windows(values):
    return sliding_window_view(values, WINDOW, axis=0).reshape(-1, values.shape[1] * WINDOW)


def errors(pca, rows):
    missed = np.abs(rows - pca.inverse_transform(pca.transform(rows)))
    return missed.reshape(len(rows), -1, WINDOW).mean(axis=2)


step, path, model_path = sys.argv[1:4]
data = pd.read_csv(path, index_col="time", engine="pyarrow")
if step == "train":
    scaler = StandardScaler().fit(data)
    rows = windows(scaler.transform(data))
    cut = len(rows) * 3 // 4
    pca = PCA(int(sys.argv[4])).fit(rows[:cut])
    limit = 1.2 * errors(pca, rows[cut:]).mean(axis=1).max()
    joblib.dump((scaler, pca, limit), model_path)
else:
    scaler, pca, limit = joblib.load(model_path)
    by_signal = errors(pca, windows(scaler.transform(data)))
    score = by_signal.mean(axis=1)
    table = pd.DataFrame({"file": path, "time": data.index[WINDOW - 1 :], "score": score})
    table["limit"] = limit
    table["alarm"] = ((table["score"] > limit).rolling(3).sum() == 3).astype(int)
    table["signal"] = data.columns[by_signal.argmax(axis=1)]
    table.to_csv(sys.stdout, index=False)
