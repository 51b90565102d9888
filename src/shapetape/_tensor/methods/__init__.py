"""The methods of a tensor, one mixin for each family."""
