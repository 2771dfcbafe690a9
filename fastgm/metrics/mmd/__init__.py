"""The squared maximum mean discrepancy: one file for each estimator."""
