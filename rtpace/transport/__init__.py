"""MQTT between controllers and learners."""
