"""The errors that users are meant to read."""


class GateError(Exception):
    """Bad input or a bad set-up. The message names the cause; the command line prints it and exits 2."""


class SettingsError(GateError, ValueError):
    """A setting that is unknown or out of range."""
