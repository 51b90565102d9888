"""The compiled function: its signature, its guards, and the results of a replay."""
