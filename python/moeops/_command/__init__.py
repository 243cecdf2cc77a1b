"""What `moeops quantize` does: see docs/quantize.md."""
