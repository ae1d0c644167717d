"""The stored formats of the app's preferences, window layout and saved plans."""

from typing import Annotated, Literal

from pydantic import Field

from thunderloom.domain.base import Frozen
from thunderloom.domain.deployment import ImprovementPolicy, Workload
from thunderloom.domain.plan import Plan
from thunderloom.domain.speed import Goal
from thunderloom_app.state.chat.chat import ChatSettings

_Pixels = Annotated[int, Field(ge=-100_000, le=100_000)]


class Preferences(Frozen):
    version: Literal[1] = 1
    welcomed: bool = False
    model: str | None = None
    goal: Goal | None = None  # until one is chosen
    improvements: ImprovementPolicy = "offer"  # for new deployments
    chat: ChatSettings = ChatSettings()  # for new chats
    presets: dict[str, ChatSettings] = Field(default_factory=dict)  # by name
    open_chat: str | None = None


class WindowFrame(Frozen):
    x: _Pixels
    y: _Pixels
    width: _Pixels
    height: _Pixels


class WindowLayout(Frozen):
    version: Literal[1] = 1
    frame: WindowFrame | None = None  # while neither zoomed nor full screen
    zoomed: bool = False
    screen: str = "placement"
    chat_shown: bool = True
    chat_fills_window: bool = False
    dividers: dict[str, Annotated[float, Field(gt=0, lt=1)]] = Field(default_factory=dict)


class SavedPlan(Frozen):
    name: str
    model: str
    plan: Plan
    workload: Workload


class SavedPlans(Frozen):
    version: Literal[1] = 1
    plans: tuple[SavedPlan, ...] = ()

    def of(self, model: str) -> tuple[SavedPlan, ...]:
        return tuple(saved for saved in self.plans if saved.model == model)

    def without(self, model: str, name: str) -> tuple[SavedPlan, ...]:
        return tuple(saved for saved in self.plans if (saved.model, saved.name) != (model, name))
