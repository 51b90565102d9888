"""mypy with the plugin as a service: source text goes in, and errors and shapes come out.

The command, the language server and the notebook extension all ask here. Nothing here runs the user's code.
"""
