"""Scheduling decisions, as functions of a job's history: no I/O, LightGBM or system clock."""
