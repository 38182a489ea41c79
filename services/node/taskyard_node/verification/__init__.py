"""Running a task's checks, and judging what they prove."""
