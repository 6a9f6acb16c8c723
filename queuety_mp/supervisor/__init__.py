"""The process that feeds events to each run's machine and acts on what it decides."""
