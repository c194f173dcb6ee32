"""The C header and its Cython declarations, found with `fastpg.get_include()`."""
