"""The package's exception type."""


class SparcError(ValueError):
    """Invalid input or an unusable environment. The message is one sentence that can be shown to a user."""
