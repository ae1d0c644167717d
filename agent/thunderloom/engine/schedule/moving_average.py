"""An exponential moving average."""

from dataclasses import dataclass


@dataclass
class MovingAverage:
    value: float | None = None

    def add(self, sample: float, weight: float = 0.25) -> None:
        self.value = sample if self.value is None else self.value + weight * (sample - self.value)
