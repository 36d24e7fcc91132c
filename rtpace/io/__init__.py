"""MQTT, wire formats, the journal and other files."""
