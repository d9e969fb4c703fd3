"""Validate a job's options and table, and store them as a JobSpec."""
