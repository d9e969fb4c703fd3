"""Sampler discovery, with the example from docs/architecture.md."""

import pytest
from helpers import prepare_test_job, read_documented_example
from simulation import FRAME, simulate_job

from distopt import samplers
from distopt.errors import InputError


def test_documented_sampler_is_discovered(tmp_path, monkeypatch):
    (tmp_path / "halton.py").write_text(read_documented_example("distopt.samplers.halton"))
    monkeypatch.setattr(samplers, "__path__", [*samplers.__path__, str(tmp_path)])
    space = {"space": {"lambda_l2": {"float": [0, 8]}}, "default_space": False}
    trials = simulate_job(trial_count=8, algo="Halton", **space).history.trials.values()
    assert {int(record.task.config.params["lambda_l2"]) for record in trials} == set(range(8))


def test_unknown_sampler_is_rejected_with_a_suggestion():
    with pytest.raises(InputError, match="Did you mean 'anneal'"):
        prepare_test_job(FRAME, algo="aneal")
