"""The C planner without MPI: its schedules, their traffic, and their verification."""
