"""The instructions that open an episode for an agent that acts by tools, such as an outside agent.

A dataset's `prompts` are stored with its settings, and decide its version. These instructions are
stored apart, so that they leave the version alone in the runs that never send them.
"""

from pathlib import Path

from medcta.benchmarks.player import Services
from medcta.prompts import load_prompts


def opening_template(prompts: Path, replaced: str | None = None) -> str:
    """The text of a benchmark's `tools/opening.jinja`, or of the config's replacement for it."""
    return load_prompts(prompts / "tools", {"opening": replaced} if replaced else {})["opening"]


async def stored_opening(name: str, shipped: str, services: Services) -> str:
    """The template as it was when the run first used it, even if ours has been reworded since."""

    async def first_use() -> str:
        return shipped

    return str(await services.cache("openings").remember(name, first_use))
