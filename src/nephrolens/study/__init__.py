"""Cohorts: the sample sheet, the study folder, runs on Dask, and reports."""
