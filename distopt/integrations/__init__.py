"""Optional integrations with Dask, Spark and MLflow."""
