"""Keeping the records: rebuilding indexes, importing and purging."""
