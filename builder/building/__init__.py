"""Takes each job from its source to a finished wheel."""
