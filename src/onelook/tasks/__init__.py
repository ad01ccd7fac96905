"""What differs from task to task, in one object for each: labels, head, loss, decoding and metric.

Training, prediction and evaluation are handed a task, and never ask which one it is.
"""

from onelook.errors import InputError
from onelook.models.spec import Metadata
from onelook.tasks.detection import DetectionTask, Task
from onelook.tasks.pose import PoseTask
from onelook.tasks.rotated import RotatedTask
from onelook.tasks.segmentation import SegmentationTask

__all__ = ["DetectionTask", "Task", "task_named", "task_of"]


def task_named(name: str) -> type[Task]:
    for task in (DetectionTask, SegmentationTask, PoseTask, RotatedTask):
        if task.name == name:
            return task
    raise InputError(f"The model is for the task '{name}'. Upgrade onelook.")


def task_of(metadata: Metadata) -> Task:
    """Return the task that a model was built for."""
    return task_named(metadata.task).of_model(metadata)
