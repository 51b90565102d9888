"""The language server, which shows errors and shapes in an editor."""
