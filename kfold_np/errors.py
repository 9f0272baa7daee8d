"""The two exceptions that the command line reports without a traceback."""


class InputError(ValueError):
    """An invalid setting, file, plugin or environment. The exit status is 2."""


class RunError(RuntimeError):
    """A run that started and cannot continue. The exit status is 1."""
