"""Who runs which task, and when: claims, leases, wakes and the index rows beside the log."""
