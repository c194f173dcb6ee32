"""The kernels as other programs call them: from C, and from their own `@njit` code."""
