"""The requests that get a credential: model calls, and nothing of a provider's account or stored data."""

import re

_VERSION = r"(?:/api|/openai|/anthropic)?(?:/v\d\w*)?"
# Bedrock's names are ARNs, with their slashes escaped. No name can be a step upwards.
_NAME = r"\w(?:[\w:@-]|\.(?!\.)|%(?:3[Aa]|2[Ff]|40|5[BbDd])(?!\.))*"
_POSTS = (
    r"/messages(?:/count_tokens)?",
    rf"(?:/deployments/{_NAME})?/(?:chat/completions|responses(?:/compact)?)",
    r"/alpha/search",  # Codex's web search.
    rf"/model/{_NAME}/(?:invoke|invoke-with-response-stream|converse|converse-stream|count-tokens)",
    rf"(?:/projects/{_NAME}/locations/{_NAME})?(?:/publishers/{_NAME})?/models/{_NAME}"
    r":(?:generateContent|streamGenerateContent|countTokens|rawPredict|streamRawPredict)",
)
_GETS = (rf"/models(?:/{_NAME})?", rf"/inference-profiles(?:/{_NAME})?")

MODEL_CALLS = re.compile(
    rf"POST {_VERSION}(?:{'|'.join(_POSTS)})|GET {_VERSION}(?:{'|'.join(_GETS)})", re.ASCII
)
#: The ends of the paths to which a POST costs no tokens.
FREE_CALLS = ("/count_tokens", "/count-tokens", ":countTokens", "/count-tokens:rawPredict", "/alpha/search")
