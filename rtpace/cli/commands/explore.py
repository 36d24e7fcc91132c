"""`rtpace explore`."""

from rtpace.cli.commands.orders import order_command

explore = order_command("explore", "Tell PLANT's learner to explore again.")
