class LedgerError(Exception):
    pass


class PayloadTooLarge(LedgerError):
    """An envelope's payload is over the cap. Larger bodies belong in the ContentStore."""


class LeaseLost(LedgerError):
    """An append was refused, since its writer does not hold the task's live lease."""


class NoSuchStream(LedgerError, LookupError):
    pass


class DamagedLog(LedgerError):
    """Stored data fails its hash, has a gap or cannot be decoded."""

    def __init__(self, task_id: str, seq: int | None, cause: str) -> None:
        place = f"Task {task_id}" if seq is None else f"Task {task_id}, seq {seq}"
        super().__init__(f"{place}: {cause}.")
        self.task_id = task_id
        self.seq = seq
        self.cause = cause
