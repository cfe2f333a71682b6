"""What every layer uses: diagnostics, limits, arrays, kernels, graphs and byte sources."""
