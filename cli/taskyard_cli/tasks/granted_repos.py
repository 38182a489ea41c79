"""The repositories that a secret is granted to, as tasks will name them."""

from collections.abc import Sequence
from pathlib import Path

from taskyard._git.command import is_url
from taskyard.checkout import Checkout


async def granted_repos(given: Sequence[str]) -> list[str]:
    """A checkout on this machine stands for itself and its remote, where other people's tasks find it."""
    repos = []
    for repo in given or ["."]:
        path = Path(repo).expanduser()
        if repo == "*" or is_url(repo):
            repos.append(repo)
        elif "*" in repo or (path.is_absolute() and not path.exists()):
            repos.append(str(path.absolute()))
        else:
            checkout = await Checkout.around(path.absolute(), "name one with --repo")
            _, origin = await checkout.origin()
            repos += [str(checkout.top), *filter(is_url, [origin])]
    return repos
