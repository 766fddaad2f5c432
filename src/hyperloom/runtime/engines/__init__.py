"""Programs that run a serving engine's own benchmark, with a sweep of sizes before its first batch."""
