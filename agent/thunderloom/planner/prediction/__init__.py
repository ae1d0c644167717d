"""The cost model, which predicts a plan's prefill speed, decode speed and throughput."""

from thunderloom.planner.prediction.predictor import Predictor

__all__ = ["Predictor"]
