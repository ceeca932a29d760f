"""What happened: each task's append-only log, and the state that folds from it."""
