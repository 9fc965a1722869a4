"""Which dataset supplies the other side of a difference such as `Gacc_gain`."""

from typing import Any

from medcta.store.results import DatasetInfo
from medcta.store.run import ScoredRun


def partners(run: ScoredRun, info: DatasetInfo, metric: str) -> list[str]:
    """The datasets that could supply `metric` to `info`. A difference is taken only if there is just one.

    A partner has the same data and perturbation, and the most similar settings. If it resembles another
    dataset like `info` even more, it pairs with that one only, since the settings could explain a gap here.
    """
    if _has(info, metric):
        return [info.name]
    alike = [
        other
        for other in run.datasets.values()
        if (other.data_hash, other.perturbation) == (info.data_hash, info.perturbation)
    ]
    rivals = [other.name for other in alike if other.mode == info.mode]
    gaps = {o.name: len(other_settings(run, info.name, o.name)) for o in alike if _has(o, metric)}
    return [
        name
        for name, gap in gaps.items()
        if gap == min(gaps.values()) and all(gap <= len(other_settings(run, r, name)) for r in rivals)
    ]


def other_settings(run: ScoredRun, first: str, second: str) -> list[str]:
    """The settings, apart from the mode, in which two datasets of a run differ."""
    ours, theirs = (
        _leaves(run.manifest.identities.get(f"dataset {name}", {}).get("settings", {}))
        for name in (first, second)
    )
    return [key for key in ours | theirs if key != "mode" and ours.get(key) != theirs.get(key)]


def _has(info: DatasetInfo, name: str) -> bool:
    return any(metric.name == name for metric in info.metrics)


def _leaves(value: Any, path: str = "") -> dict[str, Any]:
    if not isinstance(value, dict):
        return {path.lstrip("."): value}
    return {key: leaf for name in value for key, leaf in _leaves(value[name], f"{path}.{name}").items()}
