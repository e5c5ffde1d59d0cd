"""What a run tells its user: findings and the exit status (`reporting`), `leaks`, and a `trace`."""
