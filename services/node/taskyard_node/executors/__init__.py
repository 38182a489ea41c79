"""One module for each kind of executor, named after it and listed in registry.KINDS.

Each has `Config`, a subclass of ExecutorConfig, and `create(name, config, folder)`, which gives an
Executor or an InProcessExecutor. The folder is that executor's own, and lasts across tasks and restarts.
"""
