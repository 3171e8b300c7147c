"""The corpora that a config names, each as SPEC or SPEC@WEIGHT."""

import re
from pathlib import Path

from dhaa_jax.config.schema import DataConfig
from dhaa_jax.data.readers import DEMO
from dhaa_jax.errors import DhaaError

MAX_WEIGHT = 100
_WEIGHTED = re.compile(r"(.+)@(-?(?:\d+\.?\d*|\.\d+))", re.DOTALL)


def _weighted(spec: str) -> tuple[str, float]:
    found = _WEIGHTED.fullmatch(spec)
    if not found or Path(spec).expanduser().exists():
        return spec, 1.0
    if not 0 < float(found[2]) <= MAX_WEIGHT:
        raise DhaaError(f"{spec}: a corpus's weight must be above 0, and at most {MAX_WEIGHT}")
    return found[1], float(found[2])


def weighted_sources(config: DataConfig) -> list[tuple[str, float]]:
    """Each one's specification, and how many times an epoch sees each of its pairs."""
    source = config.source or DEMO
    return [_weighted(spec) for spec in ([source] if isinstance(source, str) else source)]
