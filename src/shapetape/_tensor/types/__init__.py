"""The rank classes, and what their type arguments mean."""
