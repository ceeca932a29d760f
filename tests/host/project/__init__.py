"""A project that differs from the bundled site in every way that a host may."""
