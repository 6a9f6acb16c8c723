"""What passes between the package's processes, and how."""
