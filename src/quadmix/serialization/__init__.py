"""This package writes fits as JSON and reads them. docs/file-format.md describes the format."""
