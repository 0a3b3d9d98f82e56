"""The scikit-learn classes. No other folder imports scikit-learn."""
