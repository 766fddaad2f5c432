"""Earlier runs, ours and AMD Hyperloom's, for replay."""
