"""What runs inside the workload's Python. Imports only the standard library, torch and Triton."""
