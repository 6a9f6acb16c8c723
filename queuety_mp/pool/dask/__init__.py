"""Workers on the nodes of a dask.distributed cluster. Dask carries every byte."""
