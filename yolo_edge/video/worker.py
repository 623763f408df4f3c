"""A thread of a pipeline."""

import threading
from typing import Callable, Optional


class Worker(threading.Thread):
    """Announces its end on the pipeline's condition, and keeps any error to be raised in the caller's thread."""

    def __init__(self, role: str, work: Callable[[], None], changed: threading.Condition) -> None:
        super().__init__(target=work, name=f"yolo-edge {role}", daemon=True)
        self._changed = changed
        self.finished = False
        self.error: Optional[Exception] = None

    def run(self) -> None:
        try:
            super().run()
        except Exception as error:
            self.error = error
        finally:
            with self._changed:
                self.finished = True
                self._changed.notify_all()
