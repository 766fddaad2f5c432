"""The tables of tuned solutions that vendor GEMMs read, and the inputs of their tuners."""
