"""One module for each kind of executor, named after it.

Each has `Config`, a subclass of ExecutorConfig, and `create(name, config, folder) -> Executor`.
The folder is that executor's own, and lasts across tasks and restarts.
"""
