"""The stage table, the one cache, and the study folder with its DVC, MLflow and Prefect sides."""
