import logging


class PlaceFormatter(logging.Formatter):
    """Shows the task and seq that Noeta puts on its records."""

    def formatMessage(self, record: logging.LogRecord) -> str:
        known = {name: getattr(record, name, None) for name in ("task_id", "seq")}
        place = "".join(f" {name}={value}" for name, value in known.items() if value is not None)
        return super().formatMessage(record) + place
