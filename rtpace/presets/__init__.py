"""The built-in configurations, as TOML files."""
