"""`rtpace explore`."""

from rtpace.commands.orders import order_command

explore = order_command("explore", "Tell PLANT's learner to explore again.")
