"""Reading the record as an auditor: verifying it, exporting it and the admin."""
