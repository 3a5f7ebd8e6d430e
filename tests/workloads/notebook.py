"""Runs each argument as a cell in a real Jupyter kernel, and prints what the cells gave as JSON."""

import json
import sys
from typing import Any

from jupyter_client.manager import KernelManager

manager = KernelManager(transport="ipc")
manager.start_kernel()
client = manager.client()
client.start_channels()
client.wait_for_ready(timeout=60)
cells: list[dict[str, Any]] = []


def keep(message: dict[str, Any]) -> None:
    content = message["content"]
    cells[-1].update(content.get("data", {}))
    if message["msg_type"] == "error":
        cells[-1]["error"] = f"{content['ename']}: {content['evalue']}"


try:
    for cell in sys.argv[1:]:
        cells.append({})
        client.execute_interactive(cell, output_hook=keep, timeout=60)
finally:
    manager.shutdown_kernel(now=True)
print(json.dumps(cells))
