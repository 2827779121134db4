"""The version is defined here because the image has no package metadata."""

__version__ = "0.4.0"
