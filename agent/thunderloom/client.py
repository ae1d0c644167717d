"""Thunderloom from Python. These names are public: see docs/reference/python.md."""

from thunderloom.domain.deployment import Deployment, DeployRequest
from thunderloom.domain.embedding import EmbedRequest
from thunderloom.domain.picture import Picture
from thunderloom.domain.problem import Problem, ThunderloomError
from thunderloom.domain.request import (
    Finished,
    Interrupted,
    Message,
    Prefill,
    Request,
    Result,
    Token,
    Tool,
    ToolCall,
)
from thunderloom.domain.sampling import Sampling
from thunderloom.domain.status import Status
from thunderloom.domain.tuning import Compression, Tuning
from thunderloom.protocol.client import Client

__all__ = [
    "Client",
    "Compression",
    "DeployRequest",
    "Deployment",
    "EmbedRequest",
    "Finished",
    "Interrupted",
    "Message",
    "Picture",
    "Prefill",
    "Problem",
    "Request",
    "Result",
    "Sampling",
    "Status",
    "ThunderloomError",
    "Token",
    "Tool",
    "ToolCall",
    "Tuning",
]
