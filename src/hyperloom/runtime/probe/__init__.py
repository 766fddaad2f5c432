"""What runs inside the user's workload: it watches launches and records calls."""
