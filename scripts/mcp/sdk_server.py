"""A server on the official Python SDK: over stdio, or over Streamable HTTP on loopback if a port is given."""

import base64
import sys

from mcp.server.mcpserver import Context, Image, MCPServer

PIXEL = "R0lGODlhAQABAIAAAAAAAP///yH5BAEAAAAALAAAAAABAAEAAAIBRAA7"
server = MCPServer("sdk")


@server.tool()
def add(a: int, b: int) -> int:
    """Adds two numbers."""
    return a + b


@server.tool()
def picture() -> Image:
    """Draws one pixel."""
    return Image(data=base64.b64decode(PIXEL), format="gif")


@server.tool()
def fail() -> str:
    """Raises."""
    raise ValueError("on purpose")


@server.tool()
def revision(ctx: Context) -> str:
    """Says which revision of the protocol the client speaks."""
    return ctx.protocol_version


@server.tool()
async def grow(ctx: Context) -> str:
    """Adds a tool, and says so."""
    server.add_tool(lambda: "grown", name="new_tool")
    await ctx.notify_tools_changed()
    return "growing"


if __name__ == "__main__":
    if len(sys.argv) > 1:
        server.run("streamable-http", host="127.0.0.1", port=int(sys.argv[1]))
    else:
        server.run()
