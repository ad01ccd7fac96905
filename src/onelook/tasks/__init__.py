"""What differs from task to task, in one object for each: labels, loss, decoding and metric.

Training, prediction and evaluation are handed a task, and never ask which one it is.
"""

from onelook.errors import InputError
from onelook.models.spec import Metadata
from onelook.tasks.detection import DetectionTask
from onelook.tasks.protocol import Task

__all__ = ["DetectionTask", "Task", "task_of"]


def task_of(metadata: Metadata) -> Task:
    """Return the task that a model was built for."""
    if metadata.task == DetectionTask.name:
        return DetectionTask()
    raise InputError(f"The model is for the task '{metadata.task}'. Upgrade onelook.")
