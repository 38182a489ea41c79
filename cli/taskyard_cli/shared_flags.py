"""The values of the flags that every command takes."""


class _Shared:
    json = False
    project: str | None = None


shared = _Shared()
