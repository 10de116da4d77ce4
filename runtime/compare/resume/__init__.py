"""Whether a run that resumes from a checkpoint has the state of one that went on unbroken."""
