"""The processes that run tasks: a django-q2 cluster, with hundreds of leases in each worker."""
