"""Execute tasks with LightGBM: trials, refits, ensembles and metrics. No database access."""
