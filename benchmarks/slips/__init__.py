"""How many slips mypy stops in models as people write them. Run `python -m benchmarks.slips`."""
