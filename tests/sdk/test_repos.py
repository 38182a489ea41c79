import pytest

from taskyard._git.repos import repo_allowed


@pytest.mark.parametrize(
    ("pattern", "repo", "allowed"),
    [
        ("/srv/git/*", "/srv/git/team/app.git/", True),
        ("/srv/git/*", "/srv/git/../../etc", False),
        ("/srv/[1]/app", "/srv/[1]/app", True),
        ("*", "git@example.com:team/app", True),
        ("https://*.example.com/*", "https://git.example.com/app", True),
        ("https://*.example.com/*", "https://other.test/x.example.com/app", False),
        ("https://*.example.com/*", "https://other.test#.example.com/app", False),
        ("git@*.example.com:*", "git@git.example.com:team/app", True),
        ("git@*.example.com:*", "git@other.test:x.example.com:app", False),
    ],
)
def test_a_star_matches_only_within_its_part(pattern, repo, allowed):
    assert repo_allowed([pattern], repo) == allowed
