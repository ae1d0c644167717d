"""Chats for tests, and an agent whose replies a test plays by hand."""

from dataclasses import dataclass
from types import SimpleNamespace

from thunderloom.domain.deployment import Deployment, Workload
from thunderloom.domain.plan import Plan
from thunderloom.domain.problem import Problem
from thunderloom.domain.request import Finished, Request, Result, Token
from thunderloom_app.state.background import BackgroundJob
from thunderloom_app.state.chat.chat import Chat
from thunderloom_app.state.chat.turn import ROOT, ChatTurn

PLAN = Plan.parse("Studio:0-3")


def chat_of(*texts, **fields):
    """The user and the model take turns."""
    turns = []
    for index, text in enumerate(texts):
        reply = {"role": "assistant", "finish_reason": "end_of_sequence"}
        parent = turns[-1].id if turns else ROOT
        turns.append(ChatTurn(parent=parent, text=text, **reply if index % 2 else {"role": "user"}))
    return Chat(all_turns=turns, **fields)


def deployment_of(model, state="ready", **fields):
    names = {"id": model, "model": model, "coordinator": "Studio"}
    return Deployment(
        **names, epoch=1, plan=PLAN, workload=Workload(), state=state, workers=(), **fields
    )


@dataclass
class PlayedReply:
    deployment_id: str
    request: Request
    each: object
    ended: object
    job: BackgroundJob
    text: str = ""

    def write(self, text):
        self.text += text
        self.each(Token(id=1, text=text, latency_ms=1))

    def finish(self, reason="end_of_sequence"):
        counts = {"prompt_tokens": 9, "cached_tokens": 0, "completion_tokens": len(self.text)}
        times = {"latency_ms": 1, "time_to_first_token_ms": 1, "tokens_per_second": 1}
        tokens = {"tokens": (), "token_ids": (), "token_latencies_ms": ()}
        result = Result(
            text=self.text, finish_reason=reason, plan=PLAN, **counts, **times, **tokens
        )
        self.each(Finished(result=result))

    def fail(self, code="worker"):
        self.ended((Problem(code=code, cause="It failed.", fix="Try again."),))


class PlayedAgent:
    """Stands in for `AgentState`, as far as `Replies` uses it."""

    def __init__(self):
        self._replies = []

    @property
    def replies(self):
        return [reply for reply in self._replies if not reply.job.is_detached]

    def stream(self, request, each, ended):
        asked = request(SimpleNamespace(generate=lambda *arguments: arguments))
        self._replies.append(PlayedReply(*asked, each, ended, BackgroundJob()))
        return self._replies[-1].job

    def call(self, request, done, failed):
        request_id = request(SimpleNamespace(cancel=lambda _, request_id: request_id))
        next(each for each in self.replies if each.request.id == request_id).finish("cancelled")
