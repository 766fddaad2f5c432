"""What may be varied about a launch."""
