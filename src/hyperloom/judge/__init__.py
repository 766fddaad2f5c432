"""The only source of numbers and decisions."""
