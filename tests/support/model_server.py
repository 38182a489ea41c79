"""A scripted model on loopback. It speaks OpenAI's Responses and chat APIs and Anthropic's Messages API.

    with ModelServer() as model:
        model.on("Fix the test", shell("echo new > a.txt"), say("Fixed."))
        model.script(say("Anything else."))

Each request takes the next step of a script, and the last step repeats. A step may be a function from
the Request to a step; it runs in the request's own thread, so it may wait.
"""

import json
import threading
from dataclasses import dataclass

from tests.support.http_server import LocalServer, QuietHandler
from tests.support.model_formats import ROUTES, server_sent

ERRORS = {
    400: ("invalid_request_error", "The request is malformed"),
    401: ("authentication_error", "Incorrect API key provided"),
    429: ("rate_limit_error", "Rate limit reached for requests"),
    500: ("api_error", "The server had an error while processing your request"),
}


def say(answer):
    """Answer and end the turn. What is not text goes as JSON, or by Claude's StructuredOutput tool."""
    return {"text": answer} if isinstance(answer, str) else {"data": answer}


def shell(command):
    """Call whichever shell tool the agent offers."""
    return {"shell": command}


def call(tool, **arguments):
    return {"tool": tool, "args": arguments}


def fail(status, headers=None, **error):
    return {"status": status, "headers": headers or {}, "error": error}


@dataclass
class Request:
    headers: dict
    body: dict

    @property
    def key(self):
        return self.headers.get("x-api-key") or self.headers.get("authorization", "").removeprefix("Bearer ")

    @property
    def tools(self):
        return [tool.get("function", tool).get("name") for tool in self.body.get("tools") or []]

    @property
    def messages(self):
        return self.body.get("input") or self.body.get("messages") or []

    @property
    def text(self):
        """Everything that the model was sent, tool results included."""
        return "\n".join(strings(self.body))

    @property
    def prompts(self):
        """What the user has said so far, oldest first."""
        said = (each["content"] for each in self.messages if each.get("role") in ("user", "system"))
        parts = (
            part
            for content in said
            for part in ([{"text": content}] if isinstance(content, str) else content)
        )
        return "\n".join(part.get("text", "") for part in parts)


def strings(value):
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from strings(each)


def in_terms_of(request, step):
    if "shell" in step:
        if "exec_command" in request.tools:
            return call("exec_command", cmd=step["shell"], yield_time_ms=30000)
        return call("Bash" if "Bash" in request.tools else "bash", command=step["shell"], description="Run")
    if "data" in step:
        structured = "StructuredOutput" in request.tools
        return call("StructuredOutput", **step["data"]) if structured else say(json.dumps(step["data"]))
    return step


class Handler(QuietHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        self.send(404, "{}")

    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        render = ROUTES.get(self.path.partition("?")[0])
        if not render:
            return self.send(404, "{}")
        request = Request({name.lower(): value for name, value in self.headers.items()}, json.loads(body))
        # The CLIs ask for titles and the like without tools. The openai executor never offers any.
        aside = not request.tools and "Python" not in request.headers.get("user-agent", "")
        if not self.server.accepts(request.key):
            step = fail(401)
        else:
            step = say("A title") if aside else self.server.answer(request)
        if status := step.get("status"):
            kind, message = ERRORS.get(status, ERRORS[500])
            error = {"type": kind, "message": message}
            text = json.dumps({"type": "error", "error": error | step["error"]})
            return self.send(status, text, step["headers"])
        events = render(step, request.body.get("model"))[: step.get("cut_after")]
        return self.send(200, "".join(map(server_sent, events)), {"content-type": "text/event-stream"})

    def send(self, status, text, headers=None):
        headers = {"content-type": "application/json"} | (headers or {})
        self.reply(status, [(name, str(value)) for name, value in headers.items()], text.encode())


class ModelServer(LocalServer):
    def __init__(self):
        super().__init__(Handler)
        self.requests = []
        self.accepts = lambda key: True
        self._scripts = {"": [fail(400, message="No script matches this prompt")]}
        self._lock = threading.Lock()

    def on(self, text, *steps):
        """Script the prompts that contain this text. Of several matches, the last one said wins.

        The CLIs add words of their own to a conversation, so choose text that they would not.
        """
        with self._lock:
            self._scripts[text] = list(steps)

    def script(self, *steps):
        """Script the prompts that match nothing else."""
        self.on("", *steps)

    def asked(self, text):
        """The requests so far that contain this text anywhere."""
        return [request for request in self.requests if text in request.text]

    def answer(self, request):
        prompts = request.prompts
        with self._lock:
            self.requests.append(request)
            matches = [text for text in self._scripts if text and text in prompts]
            steps = self._scripts[max(matches, key=lambda text: (prompts.rfind(text), len(text)), default="")]
            step = steps.pop(0) if len(steps) > 1 else steps[0]
        return in_terms_of(request, step(request) if callable(step) else step)
