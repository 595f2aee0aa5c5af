"""The client that the conformance suite starts: it uses hame as a person would, and logs in when hame says to."""

import json
import os
import sys
import tempfile
from pathlib import Path

from hame_command import Hame

MOST_LOGINS = 3
ARGUMENTS: dict[str, dict[str, object]] = {"add_numbers": {"a": 2, "b": 3}, "valid_tool": {"region": "eu"}}
# The suite's authorization page redirects at once, so anything that follows redirects can play the browser.
BROWSER = "curl --silent --location --output /dev/null"


def main(url: str, folder: Path) -> None:
    scenario = os.environ["MCP_CONFORMANCE_SCENARIO"]
    given = json.loads(os.environ.get("MCP_CONFORMANCE_CONTEXT", "{}"))
    server = f"url = {json.dumps(url)}\n"
    if "elicitation" in scenario:
        server += "accept_defaults = true\n"
    if scenario == "auth/basic-cimd":
        server += 'oauth_client_id = "https://conformance-test.local/client-metadata.json"\n'
    if "client_id" in given:
        server += f'oauth_client_id = {json.dumps(given["client_id"])}\noauth_client_secret_env = "CLIENT_SECRET"\n'
    hame = Hame(folder, server, BROWSER=BROWSER, CLIENT_SECRET=given.get("client_secret", ""))

    for logins in range(MOST_LOGINS + 1):
        try:
            asked = [(call["name"], call["arguments"]) for call in given.get("toolCalls", [])]
            events = hame.run(asked or [(tool, ARGUMENTS.get(tool, {})) for tool in hame.tools()])
            problem = "\n".join(event["output"] for event in events if event.get("status") in ("error", "blocked"))
        except RuntimeError as error:
            problem = str(error)
        if not problem:
            return
        if "hame login" not in problem or logins == MOST_LOGINS:
            sys.exit(problem)
        if (login := hame.command("login", "it")).returncode:
            sys.exit(login.stderr)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(sys.argv[1], Path(temporary))
