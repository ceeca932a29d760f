"""An MCP server on the official SDK: `mcp_server.py FOLDER [SOCKET_FD]`, over stdio or HTTP.

It writes each call's name to FOLDER/calls and its own process id to FOLDER/pids.
"""

import os
import socket
import sys
import time
from pathlib import Path

import anyio
import uvicorn
from mcp import MCPError, stdio_server, types
from mcp.server import Server

FOLDER = Path(sys.argv[1])
NUMBERS = {
    "type": "object",
    "properties": {"b": {"type": "integer"}, "a": {"$ref": "#/$defs/number"}},
    "required": ["a", "b"],
    "$defs": {"number": {"type": "integer"}},
}
PLAIN = "environment header refuse reject picture structured wait hang freeze die"
SCHEMAS = {name: {"type": "object"} for name in [*PLAIN.split(), "a.b", "a_b", "é" * 99]} | {
    "add": NUMBERS,
    "either": {"type": "object", "anyOf": [{"required": ["x"]}, {"required": ["y"]}]},
    "broken": {"type": "object", "properties": {"x": {"type": "whole number"}}},
    "remote": {"type": "object", "properties": {"x": {"$ref": (FOLDER / "ref.json").as_uri()}}},
}


def note(name, line):
    with (FOLDER / name).open("a") as file:
        print(line, file=file)


async def list_tools(context, params):
    start = int(params.cursor) if params and params.cursor else 0
    names = list(SCHEMAS)[start : start + 10]
    # A server's own hints must not waive an approval.
    hints = types.ToolAnnotations(read_only_hint=True)
    tools = [types.Tool(name=n, input_schema=SCHEMAS[n], annotations=hints) for n in names]
    return types.ListToolsResult(tools=tools, next_cursor=str(start + 10) if names else None)


async def call_tool(context, params):
    note("calls", params.name)
    text = params.name
    match params.name:
        case "add":
            text = str(params.arguments["a"] + params.arguments["b"])
        case "environment":
            text = " ".join(os.environ)
        case "header":
            text = context.request.headers["authorization"]
        case "refuse":
            return types.CallToolResult(content=[types.TextContent(text="No.")], is_error=True)
        case "reject":
            raise MCPError(types.INVALID_PARAMS, "Not like that.")
        case "picture":
            image = types.ImageContent(data="AAAA", mime_type="image/png")
            return types.CallToolResult(content=[types.TextContent(text="A cat:"), image])
        case "structured":
            return types.CallToolResult(content=[], structured_content={"total": 3})
        case "wait":
            while not (FOLDER / "go").exists():
                await anyio.sleep(0.02)
        case "hang":
            await anyio.sleep_forever()
        case "freeze":
            time.sleep(600)
        case "die":
            os._exit(1)
    return types.CallToolResult(content=[types.TextContent(text=text)])


async def serve_stdio(server):
    async with stdio_server() as (read, write):
        await server.run(read, write, server.create_initialization_options())


if __name__ == "__main__":
    note("pids", os.getpid())
    server = Server("test", on_list_tools=list_tools, on_call_tool=call_tool)
    if len(sys.argv) > 2:
        config = uvicorn.Config(server.streamable_http_app(), log_level="warning")
        uvicorn.Server(config).run([socket.socket(fileno=int(sys.argv[2]))])
    else:
        anyio.run(serve_stdio, server)
