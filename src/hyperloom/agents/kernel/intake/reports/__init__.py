"""TraceLens and AMD Hyperloom reports."""
