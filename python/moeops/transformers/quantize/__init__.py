"""Quantizing a loaded model. The public names are those of moeops.transformers."""
