"""What a job takes to the worker: Blender's data as files, and the settings."""

import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ..core import disk
from ..core.messages import Event, Listener, Material
from ..preferences import chosen_model, preferences
from . import session
from .lanes import Job
from .maintenance import engine_python

# A path for the engine to read, or the fields of an `import` command that makes a folder.
Readable = Path | dict[str, Any]


class Errand:
    """Prepared on the main thread, since the job's own may not touch Blender."""

    def __init__(self) -> None:
        self.python = engine_python()
        self.worker = session.current().worker
        self.worker.idle_seconds = 60 * preferences().idle_minutes
        with _writing():  # It is removed even if the job never runs.
            self.scratch = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)

    @contextmanager
    def folder(self, name: str) -> Iterator[Path]:
        """A place to write into, which lasts as long as the job."""
        folder = Path(self.scratch.name, name)
        with _writing():
            folder.mkdir()
            yield folder

    def job(self, title: str, work: Callable[[Job], None]) -> Job:
        def work_and_tidy(job: Job) -> None:
            with self.scratch:
                work(job)

        return Job(title, work_and_tidy)

    def ask(
        self,
        job: Job,
        message: Event,
        on_material: Callable[[Material], None] = lambda material: None,
    ) -> Listener:
        listener = Listener(job.progress, on_material)
        self.worker.run(self.python(job), message, listener, job.cancelled)
        return listener

    def path_of(self, job: Job, source: Readable) -> Path:
        if isinstance(source, Path):
            return source
        made: list[Material] = []
        self.ask(job, {"command": "import", "out": self.scratch.name, **source}, made.append)
        return made[0].folder


def with_preferences(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The worker's settings. Those that are not given come from the preferences."""
    chosen = preferences()
    given = {name: value for name, value in settings.items() if value is not None}
    model = given.pop("model", None) or chosen_model()
    device = session.current().environment.device(chosen.device)
    return {"model": model, "device": device, "precision": chosen.precision, **given}


@contextmanager
def _writing() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        elsewhere = "set TMPDIR (TEMP on Windows) to another"
        raise disk.failure("The temporary folder cannot be written", error, elsewhere) from error
