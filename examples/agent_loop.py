"""A minimal agent, which coding_agent.py runs in a sandbox: agent_loop.py URL MODEL <TASK

Here $MODEL_API_KEY is a placeholder. The host puts the real key into requests to the model's host.
"""

import json
import os
import subprocess
import sys
import urllib.request

STEPS = 30
RULES = ("You work on the project in the current folder. Answer with one shell command and "
         "nothing else, and you will be sent its output. When you have finished, answer DONE.")


def ask(url: str, model: str, messages: list[dict[str, str]]) -> str:
    request = urllib.request.Request(
        url, json.dumps({"model": model, "messages": messages}).encode(),
        {"Authorization": f"Bearer {os.environ['MODEL_API_KEY']}",
         "Content-Type": "application/json"})
    with urllib.request.urlopen(request) as response:
        return str(json.load(response)["choices"][0]["message"]["content"]).strip()


def main(url: str, model: str) -> None:
    messages = [{"role": "system", "content": RULES}, {"role": "user", "content": sys.stdin.read()}]
    for _ in range(STEPS):
        if (command := ask(url, model, messages)) == "DONE":
            return
        ran = subprocess.run(command, shell=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        output = f"{ran.stdout[-4000:].decode(errors='replace')}[exit code {ran.returncode}]"
        print(f"$ {command}\n{output}", flush=True)
        messages += [{"role": "assistant", "content": command}, {"role": "user", "content": output}]
    sys.exit(f"not done after {STEPS} steps")


if __name__ == "__main__":
    main(*sys.argv[1:])
