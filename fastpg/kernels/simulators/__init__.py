"""The built-in simulators, and the wrappers that let any such functions step a block."""
