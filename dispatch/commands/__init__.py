"""The subcommands of `manage.py noeta`.

Each module has `add_arguments(parser)` and `handle(command, **options)`, and is imported only
when it is the one chosen.
"""

SUBCOMMANDS = {
    "serve": "Run the web server together with a worker cluster.",
    "worker": "Run the django-q2 cluster that works on tasks.",
    "run": "Run one task in this terminal.",
    "verify": "Check hash chains, blobs and snapshots.",
    "export": "Write a task tree to a file, or events or usage to CSV.",
    "import": "Read exported tasks in, as records.",
    "rebuild": "Recreate the task list and other indexes from the log.",
    "purge": "Remove whole task trees.",
    "token": "Create, list or revoke API tokens.",
}
