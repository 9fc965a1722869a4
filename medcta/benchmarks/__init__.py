"""A benchmark says what its tasks are, how one is played and how one is scored."""

from medcta.benchmarks.base import Baseline, Benchmark
from medcta.benchmarks.episodes import Transcript
from medcta.benchmarks.interactive import Interactive, Session, ToolUse
from medcta.benchmarks.player import Player, Services

__all__ = ["Baseline", "Benchmark", "Interactive", "Player", "Services", "Session", "ToolUse", "Transcript"]
