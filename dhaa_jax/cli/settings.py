"""From `--config`, `--set` and the data options to a run's config."""

from typing import Any

from dhaa_jax.cli.options import given
from dhaa_jax.config.loading import parse_overrides

MOST_EPOCHS = 100_000


def requested_settings(
    name: str | None,
    assignments: list[str] | None,
    init: str | None = None,
    minutes: float | None = None,
    **data: Any,
) -> tuple[str, dict[str, Any]]:
    """The config's name and its overrides.

    Without a name it is `fine-tune` with `init`, `minutes` with those, `tiny` for the user's data,
    or else `demo`.
    """
    if isinstance(source := data.get("source"), list):
        data["source"] = source if len(source) > 1 else next(iter(source), None)
    overrides = parse_overrides(assignments or ())
    overrides |= {f"data.{key}": value for key, value in given(**data).items()}
    if minutes is not None:
        overrides = {"train.minutes": minutes, "train.epochs": MOST_EPOCHS} | overrides
    default = "minutes" if minutes else "tiny" if "data.source" in overrides else "demo"
    return name or (default if init is None else "fine-tune"), overrides
