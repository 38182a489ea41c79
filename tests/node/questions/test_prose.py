import pytest

from taskyard_node.questions.prose import ends_on_question


@pytest.mark.parametrize(
    "message",
    [
        "Should I drop the legacy column? Please confirm.",
        "I looked.\n\n**Which do you want?**\n\n1. Drop it.\n2. Keep it.\n3. Rename it.\n4. Wait.",
        "Two things are unclear:\n- Is the column still read?\n- Who owns the table.",
        "The column is still read. Please confirm that I may drop it.",
        "I can drop it or keep it. Let me know which you prefer.",
        "Waiting for your confirmation.",
        "I need to know which database to target.",
        "There are two schemas. I can't proceed without the name of the right one.",
        "I'll make the change once you confirm the approach.",
        "要删除旧列吗\uff1f",
    ],
)
def test_these_ask(message):
    assert ends_on_question(message)


@pytest.mark.parametrize(
    "message",
    [
        "",
        "If you specify --force, the worker cannot proceed until the lease expires.",
        "That is all you need to know. The server cannot start without a key.",
        "Nothing needed changing. Let me know if you need anything else.",
        "Why did it fail? The lock was held. A test leaked it. That is fixed upstream. Nothing to do.",
        "The pattern is `colou?` and the page is https://example.org/?q=1",
        'The dialog says "Are you sure?"',
        "It prints:\n```\nContinue? \n```",
        '{"comments": "Is this tested? It is not.", "verdict": "request_changes"}',
        "The issue reads:\n> Should we drop it?",
    ],
)
def test_these_do_not(message):
    assert not ends_on_question(message)
