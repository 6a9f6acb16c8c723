"""What runs look like in a terminal, a notebook and a report."""
