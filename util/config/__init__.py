"""Configs: YAML, overrides and typed settings."""
