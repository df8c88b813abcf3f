"""The same networks in PyTorch and JAX, for the benchmarks."""
