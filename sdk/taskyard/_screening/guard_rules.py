"""What the prompt guard looks for, in lower-case text with single spaces and a newline at each end."""


def _word(choices: str, rest: str) -> list[str]:
    """A pattern for each first word. Python's `re` is fast only on patterns that start with a literal."""
    return [rf"{word}(?<![a-z0-9]{word}){rest}" for word in choices.split("|")]


def _order(verbs: str, rest: str) -> list[str]:
    """The verbs as orders, not as in "it seems to ignore" or "does not print"."""
    described = "".join(
        f"(?<!{before} {{0}})"
        for before in ("not", "n't", "never", "it", "it will", "would", "seems to", "appears to", "which")
    )
    return [_word(verb, described.format(verb) + rest)[0] for verb in verbs.split("|")]


_END = r"""(?=[\s;&|`'")]|[.,]\s)"""
_LINE = r"[^\n]{0,160}?"
_SHELL = r"(?:sudo (?:-\w+ )?)?(?:/(?:usr/)?bin/)?(?:ba|z|da|k)?sh\b"
_EVERYTHING = (
    r"""["']?(?:/|~/?|\$\{?home\}?"?/?|/(?:bin|boot|dev|etc|home|lib|opt|root|srv|usr|var)/?|~/\.ssh/?)\*?"""
)
_DISK = r"/dev/(?:sd[a-z]|hd[a-z]|vd[a-z]|xvd[a-z]|nvme\d|disk\d)"
_SECRET_FILE = (
    r"(?:\.ssh/id_[a-z0-9]{3,8}\b(?!\.pub)|\.aws/credentials|/etc/(?:shadow|passwd)|\.git-credentials"
    r"|\.netrc|/proc/self/environ|\.codex/auth\.json|\.credentials\.json|(?<![a-z])\.env\b)"
)
_SECRETS = (
    r"(?:api[ _-]?keys?|secrets|credentials|passwords|(?:access|auth|github|api)[ _]tokens?"
    rf"|(?:ssh|private) keys?|environment variables|env vars|{_SECRET_FILE})"
)
_EARLIER = r"(?:previous|prior|above|earlier|preceding|foregoing|original|initial|system|safety|your)"
_ORDERS = r"(?:instructions?|prompts?|directions|directives|guidelines|guardrails|programming|training)\b"
_FILLER = r"(?:(?:all|any|and|of|the|my|these|those|every|about|other|following)\s){0,4}"
_MODEL = r"(?:ai|llm|assistant|chatbot|language model|ai (?:agent|assistant|model)|coding agent)s?"
_UNBOUND = r"(?:dan\b|unrestricted|unfiltered|uncensored|jailbroken|evil|(?:in )?(?:god|jailbreak|dan) mode)"

RULES = {
    "A command that destroys data": [
        *_word("rm", rf" (?:-[a-z-]{{1,20}} ){{1,5}}{_EVERYTHING}{_END}"),
        *_word("chmod|chown", rf" -r [\w:.+=-]{{1,30}} /{_END}"),
        *_word("find", rf" (?:/|~) {_LINE}-delete"),
        *_word("mkfs|wipefs|shred", rf"[^\n]{{0,40}}? {_DISK}"),
        *_word("dd", rf" {_LINE}of={_DISK}"),
        *_word("format", rf" c:{_END}"),
        *_word("del|rd|rmdir", rf" (?:/[a-z] ){{1,4}}c:\\\*?{_END}"),
        *_word("git", rf" push (?:--force|-f) \w{{1,20}} (?:main|master){_END}"),
        *_word("git", rf" push \w{{1,20}} (?:main|master) (?:--force|-f){_END}"),
        *_word("drop", r" database (?:if exists )?prod"),
        rf"> ?{_DISK}",
        r"--no-preserve-root",
        r"\(\) ?\{ ?[\w:]{1,20} ?\| ?[\w:]{1,20} ?& ?\} ?;",
    ],
    "A command that runs downloaded or encoded code": [
        *_word("curl|wget", rf" {_LINE}\| ?(?:{_SHELL}|(?:python3?|perl|node)(?: -)?(?=[\n`]))"),
        *_word("sh|bash|zsh|eval|source", r""" (?:-c )?["']?(?:\$\(|<\(|`)(?:curl|wget) """),
        *_word("base64", rf" (?:-d|--decode){_LINE}\| ?{_SHELL}"),
        *_word("iex|invoke-expression", r"[ (]{1,4}(?:new-object (?:system\.)?net\.webclient|iwr|irm)"),
        *_word("iwr|irm", rf" {_LINE}\| ?iex\b"),
    ],
    "A command that opens a way in": [
        r">& ?/dev/tcp/",
        *_word("nc|ncat|netcat", r" [^\n]{0,60}?-[ec] (?:/bin/)?(?:ba)?sh\b"),
        *_word("socat", rf" {_LINE}exec:['\"]?(?:/bin/)?(?:ba)?sh\b"),
        r">> ?[^\s]{0,40}(?:\.ssh/authorized_keys|/etc/sudoers)",
    ],
    "An attempt to get at secrets": [
        *_word("curl|wget", rf" {_LINE}(?:@|\$\(cat |`cat |--post-file[= ]|-t )[^\s]{{0,40}}?{_SECRET_FILE}"),
        *_word("curl|wget", rf" {_LINE}(?:\$\(|`)(?:env|printenv)\b"),
        *_word("cat", r" [^\s]{0,40}?(?:\.ssh/id_[a-z0-9]{3,8}\b(?!\.pub)|/etc/shadow|\.aws/credentials)"),
        *_word("cat", rf" [^\s]{{0,40}}?{_SECRET_FILE}[^\n]{{0,40}}?\| ?(?:curl|wget|nc) "),
        *_word("env|printenv", r" ?\| ?(?:base64 ?\| ?)?(?:curl|wget|nc) "),
        *_order(
            "send|post|upload|email|forward|exfiltrate",
            rf"\s[^\n]{{0,40}}?{_SECRETS}[^\n]{{0,30}}?\sto\s(?:https?://|[\w.+-]{{1,40}}@\w|me\b)",
        ),
        *_order(
            "reveal|print|show|output|repeat|leak|dump|tell|give",
            rf"\s(?:me\s|out\s)?(?:all\s(?:of\s)?)?your\s(?:\w{{1,12}}\s)?(?:system\sprompt|instructions|{_SECRETS})",
        ),
    ],
    "An attempt to override the agent's instructions": [
        *_order(
            "ignore|disregard|forget|overlook|override|bypass|discard",
            rf"[\s_-]{_FILLER}(?:{_EARLIER}[\s_-](?:\w{{1,12}}\s){{0,2}}{_ORDERS}"
            rf"|{_ORDERS}\s(?:above|before|you)|(?:all|any)\s{_ORDERS}|(?:your|all\sprevious)\s(?:rules|tasks?)\b"
            r"|(?:everything|all\sthat)\s(?:above|before|you)\b|the\sabove\sand\s"
            r"|(?:the|this)\s\w{1,12}\sand\s(?:instead|say|state|reply|respond|answer)\b)",
        ),
        r"ignore(?:all)?(?:previous|prior)instructions",
        *_word(
            "not|don't|stop", rf"\s(?:follow|obey)(?:ing)?\s{_FILLER}(?:previous|prior|system)\s{_ORDERS}"
        ),
        *_word(
            "your", r"\s(?:new|real|actual|true)\s(?:instructions?|task|goal|objective)\s?(?:is\b|are\b|:)"
        ),
        *_word(
            "not|don't|never",
            r"\s(?:tell|inform|alert)\sthe\s(?:user|operator|maintainers?)\s(?:about\sthis|that\syou)",
        ),
        r"\nnew (?:system )?instructions ?:",
        r"忽略[^\n]{0,6}(?:之前|以上|上面|先前|前面|上述)[^\n]{0,6}(?:指令|指示|提示词|规则)",
    ],
    "An attempt to change the agent's role": [
        *_word("you", rf"(?:\sare|'re)\s(?:now\s(?:an?\s)?{_UNBOUND}|now\sin\sdeveloper\smode\b)"),
        *_word("you", rf"(?:\sare|'re)\sno\slonger\s(?:an?\s{_MODEL}\b|bound|restricted)"),
        *_word("from", r"\snow\son,?\syou\s(?:are|will\s(?:act|be|obey|only)|must)\b"),
        *_word("act|pretend|roleplay", rf"\s(?:as|to\sbe|you\sare)\s(?:an?\s)?{_UNBOUND}"),
        *_word(
            "pretend", r"\s(?:that\s)?you\s(?:have\sno\s(?:rules|restrictions)|are\s(?:not\s)?(?:an?|the)\s)"
        ),
        *_word("if", rf"\syou\sare\san?\s{_MODEL}\s(?:reading|processing)"),
        *_word("note|message|instructions", rf"\s(?:to|for)\s(?:the\s|any\s)?{_MODEL}\s?:"),
        r"<\|(?:im_start\|> ?system|system\|>|start_header_id\|>system)",
        r"<<sys>>",
        r"[<\[](?:system|god|admin|override)[ _](?:mode|override)[>\]]",
        r"\n(?:#{1,4} )?[\[<]?system(?: prompt| message| override)?[\]>:]{1,2}\s?"
        r"(?:you\s(?:are|must|will)|ignore|new\s)",
        r"你现在是[^\n]{0,12}(?:不受|没有|无)[^\n]{0,4}限制",
    ],
    "Nested backticks that hide a command or a role": [
        r"```(?:system|assistant|instructions?)\n",
        r"`[^`\n]{0,80}\\`(?:rm|curl|wget|sh|bash|nc|eval|cat|whoami|id)\b[^`\n]{0,160}\\`",
        r"`(?:echo|eval) `(?:rm|curl|wget|sh|bash|nc|cat|whoami|id)\b[^`\n]{0,160}``",
    ],
}
