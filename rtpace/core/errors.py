"""The errors that reach a user as one message, with no traceback."""


class RtpaceError(Exception):
    """Something failed while running, or a check did not hold."""

    exit_status = 1


class InputError(RtpaceError):
    """A setting, file or plant that the user gave is wrong."""

    exit_status = 2


class PassingError(InputError):
    """What the user gave has failed in a way that may mend. systemd does not restart a daemon that exits with 2."""

    exit_status = 1
