"""Finding, downloading, checking and installing published models."""
