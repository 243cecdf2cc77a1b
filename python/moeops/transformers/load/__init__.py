"""Reading and writing checkpoints. The public names are those of moeops.transformers."""
