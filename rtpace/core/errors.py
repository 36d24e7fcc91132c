"""The errors that reach a user as one message, with no traceback."""


class RtpaceError(Exception):
    """Something failed while running, or a check did not hold."""

    exit_status = 1


class InputError(RtpaceError):
    """A setting, file or plant that the user gave is wrong."""

    exit_status = 2
