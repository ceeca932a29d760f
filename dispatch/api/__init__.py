"""The REST API: `Client` over HTTP. It reads none of a host's DRF defaults."""
