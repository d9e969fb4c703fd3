"""The records that the coordinator, the workers and the reports exchange through the database.

They are a stored format. A change that old records cannot be read into raises `FORMAT` and needs
a migration; a change in what a worker does with them raises `PROTOCOL`.
"""

from distopt.schemas.base import FORMAT, PROTOCOL, Record
from distopt.schemas.job_spec import (
    MAX_MEMBER_COUNT,
    Config,
    DatasetMetadata,
    JobSpec,
    Params,
    Periods,
    Problem,
    ProblemType,
    Units,
)
from distopt.schemas.jobs import (
    BlobDigests,
    Budget,
    JobRecord,
    JobState,
    TrialStatistics,
    UserCode,
    WorkerRecord,
)
from distopt.schemas.task_results import (
    Diagnostics,
    FitTiming,
    Member,
    ModelCost,
    ModelMetadata,
    Score,
    TaskArtifacts,
    TaskRecord,
    TaskResult,
    TestScore,
    is_ensemble,
)
from distopt.schemas.tasks import (
    BASELINE_KEY,
    BASELINE_TRIAL_NUMBER,
    SMALL_KEY,
    Fidelity,
    Point,
    Task,
)

__all__ = [
    "BASELINE_KEY",
    "BASELINE_TRIAL_NUMBER",
    "FORMAT",
    "MAX_MEMBER_COUNT",
    "PROTOCOL",
    "SMALL_KEY",
    "BlobDigests",
    "Budget",
    "Config",
    "DatasetMetadata",
    "Diagnostics",
    "Fidelity",
    "FitTiming",
    "JobRecord",
    "JobSpec",
    "JobState",
    "Member",
    "ModelCost",
    "ModelMetadata",
    "Params",
    "Periods",
    "Point",
    "Problem",
    "ProblemType",
    "Record",
    "Score",
    "Task",
    "TaskArtifacts",
    "TaskRecord",
    "TaskResult",
    "TestScore",
    "TrialStatistics",
    "Units",
    "UserCode",
    "WorkerRecord",
    "is_ensemble",
]
