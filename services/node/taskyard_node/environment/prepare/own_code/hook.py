"""A task's `sitecustomize`: what an editable install would import from a checkout comes from the workdir.

It runs in the project's Python, which may be old, and where nothing of Taskyard's can be imported.
"""

# ruff: noqa: PTH118, PTH120, PTH123

import json
import os
import sys
from importlib.machinery import PathFinder

_HERE = os.path.dirname(__file__)


def _moved(value: object, work: str, checkouts: "list[str]") -> object:
    if isinstance(value, list):
        return [_moved(each, work, checkouts) for each in value]
    if not isinstance(value, str) or not value.startswith("/"):
        return value
    real = os.path.realpath(value) + "/"
    # A checkout may have the environment in it, or even the workdir.
    own = tuple(os.path.realpath(each) + "/" for each in (work, _HERE, sys.prefix, sys.base_prefix))
    for root in checkouts:
        is_own = any(real.startswith(each) and not (root + "/").startswith(each) for each in own)
        if real.startswith(root + "/") and not is_own and "/site-packages/" not in real:
            return work + real[len(root) : -1]
    return value


def _redirect() -> None:
    with open(os.path.join(_HERE, "places.json")) as file:
        places = json.load(file)
    sys.path[:] = [str(_moved(each, **places)) for each in sys.path if each != _HERE]
    # The finders of setuptools, of editables and of scikit-build-core keep their paths in dictionaries.
    for finder in sys.meta_path:
        module = sys.modules.get(getattr(finder, "__module__", ""))
        if module and "editable" in module.__name__:
            for name, table in [*vars(module).items(), *vars(finder).items()]:
                if isinstance(table, dict) and not name.startswith("__"):
                    table.update({key: _moved(value, **places) for key, value in table.items()})


def _run_the_hidden_one() -> None:
    spec = PathFinder.find_spec("sitecustomize")
    if spec and spec.loader:
        spec.loader.exec_module(sys.modules[__name__])


if __name__ == "sitecustomize":
    _redirect()
    _run_the_hidden_one()
