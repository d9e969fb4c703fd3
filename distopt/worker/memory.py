"""Keep a pool's processes within the memory that it may use."""

from contextlib import suppress

PLANNED_MEMORY_FRACTION = 0.8  # the rest is for the system and the database
MAX_MEMORY_FRACTION = 0.9  # above this, the kernel's OOM killer may soon end every process
BASE_PROCESS_BYTES = 150_000_000  # a process with its imports and a small table
BYTES_PER_TABLE_BYTE = 0.75  # bins, folds and gradients; the table itself is mapped and shared


def compute_max_process_count(table_bytes: int, memory_bytes: int) -> int:
    process_bytes = BASE_PROCESS_BYTES + BYTES_PER_TABLE_BYTE * table_bytes
    return max(1, int(PLANNED_MEMORY_FRACTION * memory_bytes / process_bytes))


def select_process_to_kill(pids: list[int], memory_bytes: int) -> int | None:
    """Return the largest process if `pids` exceed `MAX_MEMORY_FRACTION` of `memory_bytes`.

    Mapped files do not count, since the kernel can evict them.
    """
    import psutil

    bytes_by_pid = {}
    for pid in pids:
        with suppress(psutil.Error):
            memory = psutil.Process(pid).memory_info()
            bytes_by_pid[pid] = memory.rss - getattr(memory, "shared", 0)
    if sum(bytes_by_pid.values()) > MAX_MEMORY_FRACTION * memory_bytes:
        return max(bytes_by_pid, key=bytes_by_pid.__getitem__)
    return None
