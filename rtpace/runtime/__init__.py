"""The drivers: real time, virtual time and evaluation."""
