"""`rtpace start`."""

from rtpace.cli.commands.orders import order_command

start = order_command("start", "End a stop of PLANT, and re-arm the limits that wait for an operator.")
