"""From a device's readings to samples and commands, whatever protocol it speaks."""
