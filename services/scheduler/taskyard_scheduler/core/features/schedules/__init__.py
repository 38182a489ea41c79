"""Tasks that are submitted on a timetable."""
