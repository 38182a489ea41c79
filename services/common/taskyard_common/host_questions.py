"""The question with which a node asks whether a task may reach a host."""

from taskyard.v1.question_pb2 import Question

#: Followed by HOST:PORT.
TOPIC = "host:"
CHOICES = (ALLOW := "Allow", "Deny")


def allows_host(question: Question) -> bool:
    return question.topic.startswith(TOPIC) and question.answer.text == ALLOW
