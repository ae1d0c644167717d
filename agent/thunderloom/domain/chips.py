"""Apple's chips, with their nominal figures. The manual gives the sources."""

import re
from dataclasses import dataclass

# One core's arithmetic is 128 multiply-adds a cycle. The M5's also has a matrix unit.
_CORE_FLOPS = {"M1": 0.33e12, "M2": 0.36e12, "M3": 0.36e12, "M4": 0.4e12, "M5": 4 * 0.4e12}
_WITH_THUNDERBOLT_5 = ("M3 Ultra", "M4 Pro", "M4 Max", "M5 Pro", "M5 Max", "M5 Ultra")


@dataclass(frozen=True)
class Chip:
    family: str  # as macOS names it, whatever its number of cores
    gpu_cores: int
    cpu_cores: int
    bandwidth_gb_per_s: int
    memory_gb: tuple[int, ...]  # the sizes that it is sold with

    @property
    def name(self) -> str:
        """The family's name for its largest variant, and the full name for a binned one."""
        return self.family if self == _variants(self.family)[0] else self.full_name

    @property
    def full_name(self) -> str:
        return f"{self.family} {self.gpu_cores}-core"

    @property
    def flops_per_s(self) -> float:
        return self.gpu_cores * _CORE_FLOPS[self.family[:2]]

    @property
    def has_bfloat16(self) -> bool:
        return self.family[:2] not in ("M1", "M2")

    @property
    def has_slow_kernels(self) -> bool:
        """Two dies make each kernel slower to start. The M5 Ultra's figures show no such cost."""
        return self.family.endswith("Ultra") and self.family[:2] != "M5"

    @property
    def thunderbolt(self) -> int:
        """The newest generation that Macs with this chip have."""
        return 5 if self.family in _WITH_THUNDERBOLT_5 else 4


CHIPS = (
    Chip("M1", 8, 8, 68, (8, 16)),
    Chip("M1", 7, 8, 68, (8, 16)),
    Chip("M1 Pro", 16, 10, 200, (16, 32)),
    Chip("M1 Pro", 14, 8, 200, (16, 32)),
    Chip("M1 Max", 32, 10, 400, (32, 64)),
    Chip("M1 Max", 24, 10, 400, (32, 64)),
    Chip("M1 Ultra", 64, 20, 800, (64, 128)),
    Chip("M1 Ultra", 48, 20, 800, (64, 128)),
    Chip("M2", 10, 8, 100, (8, 16, 24)),
    Chip("M2", 8, 8, 100, (8, 16, 24)),
    Chip("M2 Pro", 19, 12, 200, (16, 32)),
    Chip("M2 Pro", 16, 10, 200, (16, 32)),
    Chip("M2 Max", 38, 12, 400, (32, 64, 96)),
    Chip("M2 Max", 30, 12, 400, (32, 64)),
    Chip("M2 Ultra", 76, 24, 800, (64, 128, 192)),
    Chip("M2 Ultra", 60, 24, 800, (64, 128, 192)),
    Chip("M3", 10, 8, 100, (8, 16, 24)),
    Chip("M3", 8, 8, 100, (8, 16, 24)),
    Chip("M3 Pro", 18, 12, 150, (18, 36)),
    Chip("M3 Pro", 14, 11, 150, (18, 36)),
    Chip("M3 Max", 40, 16, 400, (48, 64, 128)),
    Chip("M3 Max", 30, 14, 300, (36, 96)),
    Chip("M3 Ultra", 80, 32, 819, (96, 256, 512)),
    Chip("M3 Ultra", 60, 28, 819, (96, 256)),
    Chip("M4", 10, 10, 120, (16, 24, 32)),
    Chip("M4", 8, 8, 120, (16, 24)),
    Chip("M4 Pro", 20, 14, 273, (24, 48, 64)),
    Chip("M4 Pro", 16, 12, 273, (24, 48, 64)),
    Chip("M4 Max", 40, 16, 546, (48, 64, 128)),
    Chip("M4 Max", 32, 14, 410, (36,)),
    Chip("M5", 10, 10, 153, (16, 24, 32)),
    Chip("M5", 8, 10, 153, (16,)),
    Chip("M5 Pro", 20, 18, 307, (24, 48, 64)),
    Chip("M5 Pro", 16, 15, 307, (24, 48)),
    Chip("M5 Max", 40, 18, 614, (48, 64, 128)),
    Chip("M5 Max", 32, 18, 460, (36,)),
    Chip("M5 Ultra", 80, 36, 1200, (96, 256, 512)),
    Chip("M5 Ultra", 64, 30, 1200, (96, 256)),
)

_NAME = re.compile(r"(?:apple)?(m\d)(pro|max|ultra)?(?:(\d{1,3})(?:cores?|c)?(?:gpu)?)?")


def find_chip(name: str, cpu_cores: int | None = None, memory_gb: float = 0) -> Chip | None:
    """Find a chip by name. CPU cores and memory identify a binned one, which has the same name."""
    match = _NAME.fullmatch(re.sub(r"[\W_]", "", name.casefold()))
    if not match:
        return None
    variants = _variants(f"{match[1].upper()} {(match[2] or '').title()}".strip())
    if match[3]:
        return next((chip for chip in variants if chip.gpu_cores == int(match[3])), None)
    return max(
        variants,
        key=lambda chip: (chip.cpu_cores == cpu_cores, round(memory_gb) in chip.memory_gb),
        default=None,
    )


def _variants(family: str) -> list[Chip]:
    return [chip for chip in CHIPS if chip.family == family]
