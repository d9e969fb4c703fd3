"""User code that fails or stalls only in workers whose environment variables enable it."""

import ctypes
import os
import time
from pathlib import Path

import numpy as np


def is_fault_injection_enabled():
    return bool(os.environ.get("INJECT_FAULTS"))


def compute_brier_score(y_true, y_pred):
    if gate_path := os.environ.get("WAIT_FOR_FILE"):
        while not Path(gate_path).exists():
            time.sleep(0.02)
    time.sleep(float(os.environ.get("SLEEP_SECONDS", 0)))
    return float("nan") if os.environ.get("SCORE_NAN") else np.mean((y_true - y_pred) ** 2)


def inject_schedule_fault(current_lr, eval_history, best_round, is_higher_better, fault):
    """Keep the rate constant, or fail as the searched parameter `fault` specifies."""
    if is_fault_injection_enabled():
        if fault == "raise":
            raise RuntimeError("<b>boom</b>\x1b[2J")
        if fault == "segfault":
            ctypes.string_at(0)
        if fault == "memory":
            np.empty(2**55, np.uint8)
        if fault == "hang":
            time.sleep(3600)
    return current_lr


def compute_l2_gradients(y_true, raw_scores):
    time.sleep(float(os.environ.get("SLEEP_SECONDS", 0)))
    return raw_scores - y_true, np.ones(len(y_true))


def abort_in_metric(y_true, y_pred):
    return os.abort() if is_fault_injection_enabled() else compute_brier_score(y_true, y_pred)


def exhaust_memory_in_metric(y_true, y_pred):
    if is_fault_injection_enabled():
        allocation = np.ones(500_000_000, np.uint8)
        time.sleep(len(allocation))
    return compute_brier_score(y_true, y_pred)
