"""The ready-made site: settings, URLs, the `noeta` script and a demo shop."""
