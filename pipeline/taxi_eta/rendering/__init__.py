"""Text tables for the terminal, and SVG charts for HTML pages."""
