"""`rtpace stop`."""

from rtpace.cli.commands.orders import order_command

stop = order_command("stop", "Hold PLANT on its safe action until `rtpace start`, over restarts too.")
