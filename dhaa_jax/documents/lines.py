"""Plain text, line by line."""

from dhaa_jax.documents.inline import text_of
from dhaa_jax.documents.job import Job, Unit


def translate(job: Job) -> str:
    """Line ends stay as they are."""
    units = [Unit(f"line {i}", [line]) for i, line in enumerate(job.text().split("\n"), 1)]
    return "\n".join(text_of(result.parts) for result in job.translate(units))
