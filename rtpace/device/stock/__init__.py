"""Off-the-shelf MQTT sensors and outputs, as one adapter. docs/stock-devices.md describes the rules."""
