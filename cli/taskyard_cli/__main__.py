"""Runs one command, and turns whatever stops it into one line and an exit status."""

import gc
import os
import sys


def main() -> int:
    # Most commands are little more than their imports, which make no garbage.
    gc.set_threshold(100_000)
    for name, mode in [("stdin", "r"), ("stdout", "w"), ("stderr", "w")]:
        if (stream := getattr(sys, name)) is None:  # Closed, as by >&-.
            setattr(sys, name, os.fdopen(os.open(os.devnull, os.O_RDWR), mode))
        elif mode == "w":
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        status = _run()
        sys.stdout.flush()
    except KeyboardInterrupt:
        return 130
    except Exception as error:
        if os.environ.get("TASKYARD_DEBUG"):
            raise
        return _report(error)
    gc.freeze()  # Spares the collection at exit.
    return status


def _run() -> int:
    from taskyard_cli.root import dispatch

    return dispatch(sys.argv[1:])


def _report(error: Exception) -> int:
    import click

    from taskyard.errors import TaskyardError
    from taskyard_cli.output.printing import in_project, one_line

    try:
        sys.stdout.flush()
    except OSError:
        # Python would try again as it exits, and complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    status = 1
    match error:
        case BrokenPipeError() | click.Abort():
            return 1
        case TaskyardError():
            message = error.message
        case click.ClickException():
            message, status = error.format_message().rstrip("."), error.exit_code
            if context := getattr(error, "ctx", None):
                message += f" (see `{context.command_path} --help`)"
        case OSError(strerror=str(cause)):
            message = f"{error.filename}: {cause}; check the path" if error.filename else cause
        case UnicodeError():
            message = "The input is not UTF-8 text: convert it to UTF-8"
        case _:
            message = f"Unexpected {type(error).__name__}: {error}; set TASKYARD_DEBUG=1 to see where"
    print(f"taskyard: {one_line(in_project(message))}", file=sys.stderr)
    return status


if __name__ == "__main__":
    sys.exit(main())
