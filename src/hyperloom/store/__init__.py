"""What Hyperloom keeps on disk."""
