"""The forward pass. The public names are those of moeops.transformers."""
