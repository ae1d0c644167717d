"""The routes that change what the cluster remembers of its models."""

from thunderloom.domain.base import Frozen
from thunderloom.domain.history import History, PlanMeasurement
from thunderloom.protocol.route import Call


class ForgetModel(Frozen):
    model: str


RECORD_MEASUREMENT = Call[PlanMeasurement, None]("record-measurement", PlanMeasurement, None)
FORGET_MODEL = Call[ForgetModel, None]("forget-model", ForgetModel, None)
MERGE_HISTORY = Call[History, None]("merge-history", History, None)  # between agents
