"""One scripted step as a stream in each model API. Every call reads 1,000 tokens and writes 50."""

import json
import uuid


def new_id(prefix):
    return prefix + uuid.uuid4().hex[:16]


def responses(step, model):
    if "tool" in step:
        arguments = json.dumps(step["args"])
        item = {
            "type": "function_call",
            "id": new_id("fc_"),
            "status": "completed",
            "call_id": new_id("call_"),
            "name": step["tool"],
            "arguments": arguments,
        } | ({"namespace": step["namespace"]} if "namespace" in step else {})
    else:
        content = [{"type": "output_text", "text": step["text"]}]
        item = {"type": "message", "role": "assistant", "id": new_id("msg_"), "content": content}
        delta = {"item_id": item["id"], "delta": step["text"]}
    response = {"id": new_id("resp_"), "created_at": 1, "model": model}
    usage = {
        "input_tokens": 1000,
        "input_tokens_details": {"cached_tokens": 200},
        "output_tokens": 50,
        "output_tokens_details": {"reasoning_tokens": 10},
        "total_tokens": 1050,
    }
    return [
        {"type": "response.created", "response": response},
        {"type": "response.output_item.added", "output_index": 0, "item": item},
        *([] if "tool" in step else [{"type": "response.output_text.delta", **delta}]),
        {"type": "response.output_item.done", "output_index": 0, "item": item},
        {"type": "response.completed", "response": response | {"usage": usage}},
    ]


def messages(step, model):
    if "tool" in step:
        block = {"type": "tool_use", "id": new_id("toolu_"), "name": step["tool"], "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(step["args"])}
    else:
        block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": step["text"]}
    usage = {"input_tokens": 800, "cache_read_input_tokens": 200, "output_tokens": 1}
    message = {"id": new_id("msg_"), "type": "message", "role": "assistant", "model": model, "content": []}
    stop = {"stop_reason": "tool_use" if "tool" in step else "end_turn"}
    return [
        {"type": "message_start", "message": message | {"stop_reason": None, "usage": usage}},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": stop, "usage": {"output_tokens": 50}},
        {"type": "message_stop"},
    ]


def chat(step, model):
    if "tool" in step:
        function = {"name": step["tool"], "arguments": json.dumps(step["args"])}
        deltas = [
            {"tool_calls": [{"index": 0, "id": new_id("call_"), "type": "function", "function": function}]}
        ]
    else:
        middle = len(step["text"]) // 2
        deltas = [{"content": step["text"][:middle]}, {"content": step["text"][middle:]}]
    chunk = {"id": new_id("chatcmpl-"), "object": "chat.completion.chunk", "created": 1, "model": model}
    usage = {
        "prompt_tokens": 1000,
        "prompt_tokens_details": {"cached_tokens": 200},
        "completion_tokens": 50,
        "completion_tokens_details": {"reasoning_tokens": 10},
        "total_tokens": 1050,
    }
    finish = step.get("finish", "tool_calls" if "tool" in step else "stop")
    return [
        *(chunk | {"choices": [{"index": 0, "delta": {"role": "assistant", **each}}]} for each in deltas),
        chunk | {"choices": [{"index": 0, "delta": {}, "finish_reason": finish}], "usage": usage},
        "[DONE]",
    ]


def server_sent(event):
    if isinstance(event, str):
        return f"data: {event}\n\n"
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event)}\n\n"


ROUTES = {
    "/v1/responses": responses,
    "/v1/messages": messages,
    "/v1/chat/completions": chat,
    "/plan/responses": responses,  # With a ChatGPT login, OpenCode sends /v1 paths to chatgpt.com.
}
