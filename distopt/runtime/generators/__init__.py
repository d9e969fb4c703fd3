"""Features and initial scores for ensemble members: one `FeatureGenerator` per module."""

from ..encoders import load_modules

load_modules(__name__)
