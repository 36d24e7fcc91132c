"""Every setting, and its checks."""
