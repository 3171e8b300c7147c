"""The two ways in which the package tells a user that something is wrong."""


class DhaaError(ValueError):
    """Input that cannot be used. The message names the place and the cause."""


class DhaaWarning(UserWarning):
    """Input that was used, but may not give what the user expects."""
